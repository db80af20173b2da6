/* Closes BPF links on other threads. Each close waits for a grace period, and those that wait side by side share it. */
#pragma once

#include <stdbool.h>

/* Any thread may call this. */
void closer_close_later(int fd);

bool closer_is_busy(void);
void closer_wait(void);
