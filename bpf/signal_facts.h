/* What BPF and the tracer both need to know of a signal, by Linux's numbers. */
#pragma once

#include "bpf/bytecode.h"

enum signal_argument {
    SIGNAL_NUMBER,
    SIGNAL_CODE,
    SIGNAL_ADDRESS,
    SIGNAL_SENDER,
};

enum {
    SIGNAL_COUNT = 64,
    SIGNAL_CHILD = 17,
    SIGNAL_CODE_OF_KERNEL = 0x80,
    SIGNAL_CODE_OF_TIMER = -2,
    SIGNAL_CODE_OF_INPUT = -5,
};

#define FAULT_SIGNALS (1ULL << 4 | 1ULL << 7 | 1ULL << 8 | 1ULL << 11)     /* SIGILL, SIGBUS, SIGFPE and SIGSEGV */
#define HARMLESS_SIGNALS (0x7fULL << 17 | 1ULL << 28)                      /* SIGCHLD to SIGURG, and SIGWINCH */
#define CRASH_SIGNALS (FAULT_SIGNALS | 1ULL << 5 | 1ULL << 6 | 1ULL << 31) /* and SIGTRAP, SIGABRT and SIGSYS */

VM_INLINE _Bool signal_kills_by_default(__u32 signal)
{
    return signal >= SIGNAL_COUNT || !(HARMLESS_SIGNALS >> signal & 1);
}

VM_INLINE _Bool signal_is_of_crash(__u32 signal)
{
    return signal < SIGNAL_COUNT && (CRASH_SIGNALS >> signal & 1);
}

VM_INLINE _Bool signal_has_address(__u32 signal, __s64 code)
{
    return signal < SIGNAL_COUNT && (FAULT_SIGNALS >> signal & 1) && code > 0 && code != SIGNAL_CODE_OF_KERNEL;
}

VM_INLINE _Bool signal_has_sender(__u32 signal, __s64 code)
{
    return code > 0 ? signal == SIGNAL_CHILD : code != SIGNAL_CODE_OF_TIMER && code != SIGNAL_CODE_OF_INPUT;
}
