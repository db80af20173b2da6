/* How long snag still waits for others once its run has been ended from outside. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum patience {
    PATIENCE_FULL,
    PATIENCE_ENDING, /* the time limit, or Ctrl-C: a reader is waited for, and a download while it gets on */
    PATIENCE_SHORT,  /* SIGTERM, SIGHUP or a second Ctrl-C: a reader is waited for while it gets on */
};

/* It never grows again. */
void patience_lower(enum patience patience);
enum patience patience_now(void);

/* Whether something that last got on at that time has been stuck for too long since patience was last lowered. */
bool patience_is_stuck(uint64_t progress_ns);
