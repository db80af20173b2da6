/* For a thread that ptrace has stopped at a signal, the record that BPF would have made. */
#pragma once

#include "ptrace/tracer.h"

/* A new one; or NULL if that signal is not the one wanted. Only the tracer's thread may call this. */
struct record *signal_record_of(const struct signal_catch *wanted, pid_t tid, int signal);
