#include "ptrace/trial.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

bool ptrace_works(GError **error)
{
    pid_t child = fork();
    if (child < 0)
        return fail_errno(error, "fork");
    if (!child) {
        alarm(5);
        pause();
        _exit(0);
    }
    bool works = ptrace(PTRACE_SEIZE, child, 0, 0) == 0 || fail_errno(error, "PTRACE_SEIZE");
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return works;
}
