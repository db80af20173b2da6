#include "top/guard.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/cleanup.h"
#include "base/spool.h"

/* It lies in memory that both processes share. */
struct terminal_guard {
    pid_t pid;
    _Atomic bool is_armed;
    struct termios ordinary, of_screen;
    char undo[256];
};

static bool has_screen_modes(const struct terminal_guard *guard)
{
    struct termios now;
    return tcgetattr(STDOUT_FILENO, &now) == 0 && now.c_lflag == guard->of_screen.c_lflag &&
           now.c_iflag == guard->of_screen.c_iflag;
}

/* In a session of its own, it outlives a signal to snag's group, and may set the modes from the background. */
static G_NORETURN void stand_guard(const struct terminal_guard *guard, int parent_fd)
{
    setsid();
    prctl(PR_SET_NAME, "terminal-guard");
    dup2(parent_fd, STDIN_FILENO);
    close_range(STDERR_FILENO, ~0U, 0);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1));
    if (!guard->is_armed)
        _exit(0);
    /* A shell may have been quicker, and have set modes of its own. */
    if (has_screen_modes(guard))
        tcsetattr(STDOUT_FILENO, TCSANOW, &guard->ordinary);
    _exit(write_whole(STDOUT_FILENO, guard->undo, strlen(guard->undo)));
}

struct terminal_guard *terminal_guard_start(GError **error)
{
    struct terminal_guard *guard = mmap(NULL, sizeof *guard, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED)
        g_error("out of memory");
    tcgetattr(STDOUT_FILENO, &guard->ordinary);
    auto_fd own_fd = pidfd_open(getpid(), 0);
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = own_fd < 0 ? -1 : fork();
    if (!pid)
        stand_guard(guard, own_fd);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (pid < 0) {
        error_set_errno(error, "cannot start the process that guards the terminal");
        munmap(guard, sizeof *guard);
        return NULL;
    }
    guard->pid = pid;
    return guard;
}

void terminal_guard_arm(struct terminal_guard *guard, const char *undo)
{
    if (undo) {
        tcgetattr(STDOUT_FILENO, &guard->of_screen);
        g_strlcpy(guard->undo, undo, sizeof guard->undo);
    }
    guard->is_armed = undo != NULL;
}

void terminal_guard_stop(struct terminal_guard *guard)
{
    kill(guard->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(guard->pid, NULL, 0));
    munmap(guard, sizeof *guard);
}
