/* How BPF reads a thread's user registers, its system call and its thread pointer on this CPU. */
#pragma once

#if defined(__TARGET_ARCH_x86)
#include "bpf/arch/x86_64/thread.h"
#endif
