#include "safeguard/mender.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/urgent_thread.h"
#include "kernel/counters.h"
#include "kernel/requests.h"
#include "safeguard/copy_search.h"

/* In /proc/PID/pagemap. */
#define PAGE_IS_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

enum {
    MAX_OPEN_FILES = 512,
    MAPPED_PAGES_READ = 512,
};

struct mender {
    pid_t pid;
};

/* The child's. Another thread may have held any of GLib's locks at the fork, so it takes none. */
struct work {
    pid_t snag;
    struct shared_state *shared;
    const struct trap_table *table;
    struct trap_index index;

    /* Of the request in hand. */
    const struct request *request;
    int pagemap;
    uint64_t pages[MAPPED_PAGES_READ], first_page, page_count;
    struct {
        int file, fd;
    } files[MAX_OPEN_FILES];
    size_t file_count;
};

static int open_of_process(pid_t pid, const char *name, int mode)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, mode);
}

/* The descriptor may be another file's by now, even a pipe's. In a mapping of the file itself, a trap is no copy. */
static int open_origin(const struct work *work, int file)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", work->snag, file);
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_ino == work->request->range.inode)
        return -1;
    return open(path, O_RDONLY | O_NONBLOCK);
}

static int open_file(void *user, int file)
{
    struct work *work = user;
    for (size_t i = 0; i < work->file_count; i++) {
        if (work->files[i].file == file)
            return work->files[i].fd;
    }
    if (work->file_count == MAX_OPEN_FILES)
        return -1;
    work->files[work->file_count].file = file;
    return work->files[work->file_count++].fd = open_origin(work, file);
}

/* Reading memory that was never written would give it page tables, and take long for nothing. */
static bool is_in_use(void *user, uint64_t start, uint64_t end)
{
    struct work *work = user;
    for (uint64_t page = start / CPU_PAGE_SIZE; page * CPU_PAGE_SIZE < end; page++) {
        if (page - work->first_page >= work->page_count) {
            ssize_t size = pread(work->pagemap, work->pages, sizeof work->pages, (off_t)(page * sizeof *work->pages));
            if (size <= 0)
                return true;
            work->first_page = page;
            work->page_count = size / sizeof *work->pages;
        }
        if (work->pages[page - work->first_page] & PAGE_IS_PRESENT_OR_SWAPPED)
            return true;
    }
    return false;
}

/* A thread that would die of running on is given more time. */
static void claim_thread(void *user)
{
    const struct work *work = user;
    uint64_t ticket = work->request->ticket;
    hold_swap(&work->shared->holds, ticket, ticket | HOLD_CLAIMED);
}

static void serve(void *user, const struct request *request)
{
    struct work *work = user;
    if (!request->ticket)
        return;
    auto_fd memory = open_of_process((pid_t)request->tid, "mem", O_RDWR);
    if (memory < 0) {
        if (errno != ENOENT && errno != ESRCH)
            counter_add_one(work->shared, COUNTER_COPIES_UNSEARCHED);
        return;
    }
    auto_fd pagemap = open_of_process((pid_t)request->tid, "pagemap", O_RDONLY);
    work->request = request;
    work->pagemap = pagemap;
    work->page_count = work->file_count = 0;
    trap_index_update(&work->index, work->table);
    struct copy_search_result result = copy_search_run(&(struct copy_search){
        .traps = &work->index,
        .memory = memory,
        .start = request->range.start,
        .end = request->range.start + request->range.size,
        .open_file = open_file,
        .is_in_use = request->kind == REQUEST_MEND ? is_in_use : NULL,
        .on_found = claim_thread,
        .user = work,
        .thread = (pid_t)request->tid,
    });
    __atomic_add_fetch(&work->shared->counters[COUNTER_TRAPS_COPIED], result.mended, __ATOMIC_RELAXED);
    __atomic_add_fetch(&work->shared->counters[COUNTER_TRAPS_UNMENDED], result.unmended, __ATOMIC_RELAXED);
    for (size_t i = 0; i < work->file_count; i++)
        fd_clear(&work->files[i].fd);
}

static G_NORETURN void run(struct work *work, struct requests *requests)
{
    int ring = requests_fd(requests);
    close_range(0, ring - 1, 0);
    close_range(ring + 1, UINT_MAX, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "mender");
    /* Out of reach of the terminal's Ctrl-Z. */
    setsid();
    thread_make_urgent();
    while (getppid() == work->snag) {
        poll(&(struct pollfd){ring, POLLIN, 0}, 1, -1);
        requests_serve(requests, serve, work);
    }
    _exit(0);
}

struct mender *mender_start(struct kernel *kernel, const struct trap_table *traps, GError **error)
{
    struct requests *requests = requests_open(kernel, WAITED_FOR_MENDER, error);
    if (!requests)
        return NULL;
    struct work work = {.snag = getpid(), .shared = kernel_state(kernel), .table = traps};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (!pid)
        run(&work, requests);
    if (pid < 0)
        error_set_errno(error, "cannot start the process that mends copied code");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    requests_close(requests);
    if (pid < 0)
        return NULL;
    work.shared->mender_pid = pid;
    return g_memdup2(&(struct mender){pid}, sizeof(struct mender));
}

void mender_stop(struct mender *mender)
{
    kill(mender->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(mender->pid, NULL, 0));
    g_free(mender);
}
