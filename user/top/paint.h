/* Draws a view with ncurses. */
#pragma once

#include "top/view.h"

/* Once, after ncurses has started. */
void paint_prepare_colours(void);

/* Fills the screen, whatever its size. `message` is printable, or NULL. The caller refreshes. */
void paint_view(struct view *view, const char *message);
