#include "ptrace/forced_write.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

/* To detach, a tracer must stop the thread, unless it ends instead. So a child does this. */
bool forced_write(pid_t tid, int memory, const void *bytes, size_t size, uint64_t address)
{
    if (pwrite(memory, bytes, size, (off_t)address) == (ssize_t)size)
        return true;
    pid_t child = _Fork();
    if (!child) {
        prctl(PR_SET_NAME, "snag-tracer");
        _exit(ptrace(PTRACE_SEIZE, tid, NULL, NULL) != 0 ||
              pwrite(memory, bytes, size, (off_t)address) != (ssize_t)size);
    }
    int status;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}
