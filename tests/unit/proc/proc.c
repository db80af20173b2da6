#include "proc/proc.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/registers.h"
#include "proc/process_memory.h"
#include "tests/unit/folder.h"

TestSuite(proc, .init = enter_temporary_folder, .fini = leave_temporary_folder, .timeout = 120);

Test(proc, a_name_cannot_pass_for_other_fields)
{
    const char *name = ") Z\nTgid:\t1 (\\";
    prctl(PR_SET_NAME, name);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGURG);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    struct proc_status status;
    cr_assert(proc_read_status(gettid(), &status, NULL));
    cr_assert_str_eq(status.comm, name);
    cr_assert(status.pid == getpid() && status.inner_pid == getpid() && status.parent == getppid());
    cr_assert(status.state == 'R' && status.uid == geteuid() && !status.is_kernel_thread);
    cr_assert_eq(status.blocked_signals, 1u << (SIGURG - 1));
    cr_assert(proc_check_mount(NULL));
}

Test(proc, a_missing_process_is_not_found)
{
    g_autoptr(GError) error = NULL;
    cr_assert_null(proc_read_mappings(INT_MAX, &error));
    cr_assert_eq(error->code, STATUS_NOT_FOUND);
    cr_assert(strstr(error->message, "no process 2147483647"));
}

static void attach_and_detach(pid_t target)
{
    for (int i = 0; i < 30000; i++) {
        if (ptrace(PTRACE_SEIZE, target, NULL, NULL) || ptrace(PTRACE_INTERRUPT, target, NULL, NULL) ||
            waitpid(target, NULL, 0) != target || ptrace(PTRACE_DETACH, target, NULL, NULL))
            _exit(1);
    }
    _exit(0);
}

Test(proc, a_parent_is_named_as_the_tracer_only_when_it_is_one)
{
    pid_t target = fork();
    if (!target) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        raise(SIGSTOP);
        for (;;)
            pause();
    }
    cr_assert(waitpid(target, NULL, WUNTRACED) == target && kill(target, SIGCONT) == 0);
    pid_t sibling = fork();
    if (!sibling)
        attach_and_detach(target);
    int status, mistakes = 0;
    while (!waitpid(sibling, &status, WNOHANG))
        mistakes += proc_tracer_of(target) == gettid();
    cr_expect_eq(status, 0);
    cr_expect_eq(mistakes, 0, "the parent was named %d times", mistakes);
    cr_expect_eq(proc_tracer_of(target), 0);
    cr_expect(ptrace(PTRACE_SEIZE, target, NULL, NULL) == 0 && proc_tracer_of(target) == gettid());
    kill(target, SIGKILL);
    waitpid(target, NULL, 0);
}

static const struct proc_mapping *mapping_at(const GArray *mappings, const void *address)
{
    for (unsigned i = 0; i < mappings->len; i++)
        if (g_array_index(mappings, struct proc_mapping, i).start == (uintptr_t)address)
            return &g_array_index(mappings, struct proc_mapping, i);
    return NULL;
}

static char first_byte(int fd)
{
    char byte = 0;
    if (fd >= 0 && read(fd, &byte, 1) != 1)
        byte = '?';
    fd_clear(&fd);
    return byte;
}

Test(proc, a_replaced_file_never_passes_for_the_mapped_one)
{
    g_autofree char *path = g_canonicalize_filename("two  words\nand a line", NULL);
    g_file_set_contents(path, "old", -1, NULL);
    auto_fd fd = open(path, O_RDONLY);
    void *address = mmap(NULL, CPU_PAGE_SIZE, PROT_READ, MAP_PRIVATE, fd, 0);
    auto_fd root_fd = proc_open_root(getpid(), NULL);
    g_autoptr(GArray) before = proc_read_mappings(getpid(), NULL);
    cr_assert_eq(first_byte(proc_open_mapped_file(INT_MAX, root_fd, mapping_at(before, address), NULL)), 'o');

    g_file_set_contents(path, "new", -1, NULL);
    g_autoptr(GArray) after = proc_read_mappings(getpid(), NULL);
    const struct proc_mapping *mapping = mapping_at(after, address);
    cr_assert_str_eq(mapping->path, path);
    cr_assert(mapping->end == mapping->start + CPU_PAGE_SIZE && !mapping->is_executable);
    cr_assert_eq(proc_open_mapped_file(INT_MAX, root_fd, mapping, NULL), -1);
    /* Only root may open map_files. */
    cr_assert_neq(first_byte(proc_open_mapped_file(getpid(), root_fd, mapping, NULL)), 'n');

    auto_fd replacement = open(path, O_RDONLY);
    cr_assert_eq(mmap(address, CPU_PAGE_SIZE, PROT_READ, MAP_PRIVATE | MAP_FIXED, replacement, 0), address);
    cr_assert_eq(proc_open_mapped_file(getpid(), root_fd, mapping, NULL), -1);
}

Test(proc, paths_stay_inside_the_root_and_lead_to_regular_files_only)
{
    g_file_set_contents("file", "outside", -1, NULL);
    mkdir("root", 0700);
    g_file_set_contents("root/file", "inside", -1, NULL);
    cr_assert(!symlink("/file", "root/absolute") && !symlink("../file", "root/up") && !mkfifo("root/fifo", 0600));
    auto_fd root_fd = open("root", O_PATH);
    cr_assert_eq(first_byte(proc_open_in_root(root_fd, "/../file", false, NULL)), 'i');
    cr_assert_eq(first_byte(proc_open_in_root(root_fd, "absolute", true, NULL)), 'i');
    cr_assert_eq(first_byte(proc_open_in_root(root_fd, "up", true, NULL)), 'i');
    cr_assert_eq(proc_open_in_root(root_fd, "up", false, NULL), -1);
    cr_assert_eq(proc_open_in_root(root_fd, "fifo", true, NULL), -1);
    auto_fd own_root = open("/", O_PATH);
    cr_assert_eq(proc_open_in_root(own_root, "/dev/null", true, NULL), -1);
    cr_assert_eq(proc_open_in_root(own_root, "/proc/self/status", true, NULL), -1);
}

Test(proc, memory_is_read_up_to_a_hole)
{
    char *pages = mmap(NULL, 2 * CPU_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + CPU_PAGE_SIZE, CPU_PAGE_SIZE, PROT_NONE);
    char *text = pages + CPU_PAGE_SIZE - sizeof "end", copy[64];
    memcpy(text, "end", sizeof "end");
    struct process_memory own = process_memory_of(getpid());
    cr_assert_eq(own.memory.read(&own.memory, (uintptr_t)text, copy, sizeof copy), sizeof "end");
    cr_assert_str_eq(copy, "end");
    cr_assert_eq(own.memory.read(&own.memory, 0, copy, sizeof copy), 0);
}
