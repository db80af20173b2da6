/*
 * Wins the race for a thread that has crashed, so that no thread has to be under ptrace beforehand. BPF cannot make
 * that thread wait. But it can wake a real-time thread on each CPU, and the kernel runs those before it lets the thread
 * take its signal. They keep their CPUs until the tracer has seized the thread and emptied the ring, or for 10 ms.
 */
#pragma once

#include "base/error.h"

/* Borrows the descriptor of BPF's ring of crashes. Fails where snag may have no real-time threads. */
struct sentries *sentries_create(int ring_fd, GError **error);
void sentries_destroy(struct sentries *sentries);

/* Lets the calling thread run by turns with them. */
bool sentries_admit_this_thread(void);
