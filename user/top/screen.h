/*
 * The live view. It has a thread of its own, so that a terminal that takes no output holds up no sampling, and a long
 * read of DWARF holds up no key.
 */
#pragma once

#include "top/ranking.h"

/* The strings must last as long as the process. */
struct screen_options {
    struct ranking_query query; /* at first */
    const char *save_path;      /* NULL for a fresh name each time */
    bool all_frames;
};

/* It claims the terminal, and so comes before any thread. Nothing is drawn yet. */
struct screen *screen_create(const struct screen_options *options, GError **error);

/* Comes once the run has its signal handlers: when the user quits, snag gets SIGINT. Messages now go to the screen. */
void screen_open(struct screen *screen);

/* Takes the reference over, and never waits. */
void screen_show(struct screen *screen, GPtrArray *window);

enum screen_end {
    SCREEN_OUTLASTED, /* the run ended by itself, or by a signal */
    SCREEN_QUIT,      /* by a key, or because the terminal has gone */
    SCREEN_STUCK,     /* the terminal takes no output, and is put right once it does */
};

/* Gives the terminal back, repeats the messages on stderr, and frees the screen. */
enum screen_end screen_close(struct screen *screen);
