/* Where threads are, as a BPF iterator sees them. Looking stops and wakes nothing. */
#pragma once

#include <string.h>

#include "base/registers.h"
#include "kernel/kernel.h"

/* Of all the threads of a process; or, if `tid` is not 0, of that one. */
struct looks *looks_take(struct kernel *kernel, pid_t pid, pid_t tid, GError **error);
void looks_destroy(struct looks *looks);
DEFINE_AUTO(looks, looks_destroy)

/* Tells BPF which threads of a process are in a system call now. See bpf/seccomp.h. A process that is gone is no error.
 */
bool looks_note_system_calls(struct kernel *kernel, pid_t pid, GError **error);

/* NULL for a thread that has ended, or is ending. What these give lasts as long as `looks`. */
const struct thread_look *looks_find(const struct looks *looks, pid_t tid);

/* The process's SIGNAL_COUNT signal handlers; NULL if no thread was seen. */
const uint64_t *looks_handlers(const struct looks *looks);

static inline struct registers look_registers(const struct thread_look *look)
{
    struct registers registers = {.known = REGISTERS_ALL, .thread_pointer = look->thread_pointer};
    memcpy(registers.value, look->registers, sizeof registers.value);
    return registers;
}

/* Innermost first. */
static inline const uint64_t *look_kernel_frames(const struct thread_look *look)
{
    return (const uint64_t *)(look + 1);
}

/* Whether the thread has not run from the one look to the other. `after` may be NULL. */
static inline bool look_still_holds(const struct thread_look *before, const struct thread_look *after)
{
    return after && before->is_still && after->is_still && before->switches == after->switches;
}
