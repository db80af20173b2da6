/* The registers of a thread in a ptrace stop. Only the tracer's thread may call what takes a tid. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/registers.h"

struct thread_registers {
    uint64_t general[REGISTER_COUNT];
    uint64_t thread_pointer; /* ignored in a write */
    uint8_t vectors[VECTOR_REGISTER_COUNT][VECTOR_REGISTER_SIZE];
    bool in_system_call; /* it was stopped inside one, and the pc is past the instruction; ignored in a write */
};

/* A static string. */
const char *thread_register_name(unsigned number);

bool thread_read_registers(pid_t tid, struct thread_registers *registers, GError **error);
bool thread_write_registers(pid_t tid, const struct thread_registers *registers, GError **error);

/* If the stop made a system call fail with EINTR, has the kernel restart it, unless a signal's handler runs first. */
void thread_undo_interruption(pid_t tid);
