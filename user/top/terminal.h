/* The terminal under ncurses: its modes, its keys, its size, and job control. There is one for the whole process. */
#pragma once

#include "base/error.h"

/* Beside the keys of view.h. */
enum {
    TERMINAL_NO_KEY = -100,
    TERMINAL_END = -101, /* Ctrl-C, or the terminal has gone */
};

/* Checks that stdin and stdout are a terminal that can show a screen, and changes nothing. It comes before any thread.
 */
bool terminal_claim(GError **error);

/* Comes after terminal_leave(), if the terminal was entered. */
void terminal_release(void);

/* From any thread or signal handler: terminal_wait() returns. */
void terminal_wake(void);

/* These are for one thread, and each blocks for as long as the terminal takes no output. */
bool terminal_enter(void);
void terminal_leave(void);

/* Shows what was drawn, and waits for a key or a wake-up. It deals with a change of size and with Ctrl-Z itself. */
int terminal_wait(void);
