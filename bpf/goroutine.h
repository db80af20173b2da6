/* Where a thread of a Go program has left one of its two stacks for the other. For BPF and for user space. */
#pragma once

#include "bpf/bytecode.h"

enum {
    /*
     * Offsets in Go's descriptors of a goroutine (g) and of a thread (m). That of the thread's running goroutine moves
     * between versions, from FIRST to LAST.
     */
    GOROUTINE_STACK_LOW = 0,
    GOROUTINE_STACK_HIGH = 8,
    GOROUTINE_THREAD = 48,
    GOROUTINE_SAVED_SP = 56,
    THREAD_OWN_GOROUTINE = 0,
    THREAD_GOROUTINE_FIRST = 184,
    THREAD_GOROUTINE_LAST = 192,
    /* Where the present goroutine is stored, from the thread pointer. It stays there while C code uses its register. */
    PRESENT_GOROUTINE = -8,
};

/* Saved stack pointers; 0 where there is none. */
struct stack_switches {
    __u64 goroutine_sp; /* of the goroutine, while the thread is on its own stack for the runtime or C */
    __u64 thread_sp;    /* of that stack, which has C's frames if C has called back into Go */
};

/* Gives 0 for a word that cannot be read. */
typedef __u64 word_reader(const void *memory, __u64 address);

/* The goroutine that the thread runs, also while it is on its own stack; or 0. */
VM_INLINE __u64 running_goroutine(word_reader *peek, const void *memory, __u64 present)
{
    __u64 thread = present ? peek(memory, present + GOROUTINE_THREAD) : 0;
    if (!thread)
        return 0;
    __u64 own = peek(memory, thread + THREAD_OWN_GOROUTINE);
    if (own != present)
        return peek(memory, own + GOROUTINE_THREAD) == thread ? present : 0;
    for (int offset = THREAD_GOROUTINE_FIRST; offset <= THREAD_GOROUTINE_LAST; offset += sizeof(__u64)) {
        __u64 goroutine = peek(memory, thread + offset);
        if (goroutine && peek(memory, goroutine + GOROUTINE_THREAD) == thread)
            return goroutine;
    }
    return 0;
}

VM_INLINE void find_stack_switches(word_reader *peek, const void *memory, __u64 present, __u64 running,
                                   struct stack_switches *found)
{
    __u64 own = peek(memory, peek(memory, running + GOROUTINE_THREAD) + THREAD_OWN_GOROUTINE);
    found->goroutine_sp = running == present ? 0 : peek(memory, running + GOROUTINE_SAVED_SP);
    found->thread_sp = peek(memory, own + GOROUTINE_SAVED_SP);
}
