/* The registers and other constants of the CPU that snag is built for. Shared by BPF and user space. */
#pragma once

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "bpf/arch/x86_64/registers.h"
#else
#error "snag has no port to this CPU"
#endif

/* A bit for each enum cpu_register. */
typedef unsigned long long register_set;

#define REGISTER_BIT(number) ((register_set)1 << (number))
#define REGISTERS_ALL (REGISTER_BIT(REGISTER_COUNT) - 1)
