/* What the screen shows, and what each key does to that. It makes no call of ncurses. */
#pragma once

#include "top/ranking.h"

/* Beside the characters of Unicode. */
enum view_key {
    VIEW_KEY_UP = -1,
    VIEW_KEY_DOWN = -2,
    VIEW_KEY_PAGE_UP = -3,
    VIEW_KEY_PAGE_DOWN = -4,
    VIEW_KEY_HOME = -5,
    VIEW_KEY_END = -6,
    VIEW_KEY_LEFT = -7,
    VIEW_KEY_RIGHT = -8,
    VIEW_KEY_ENTER = '\r',
    VIEW_KEY_ESCAPE = 0x1b,
    VIEW_KEY_ERASE = 0x7f,
};

enum view_request {
    VIEW_STAYS,
    VIEW_WANTS_SAVE,
    VIEW_WANTS_END,
};

struct view {
    GPtrArray *window;       /* the one that is shown; NULL before the first */
    struct ranking *ranking; /* of that window; NULL likewise */
    enum grouping grouping;
    enum ordering ordering;
    GString *filter;  /* of the functions. Callers are never filtered. */
    GPtrArray *chain; /* as in struct ranking_query */
    size_t selected;  /* the index of a row */
    size_t first;     /* the row at the top of the page */
    size_t page_size;
    bool is_paused, is_typing;
    struct subject *followed; /* the row that the user chose, which stays selected as others pass it; or NULL */
};

void view_init(struct view *view, const struct ranking_query *query);
void view_deinit(struct view *view);

/* Takes a reference of its own. */
void view_show(struct view *view, GPtrArray *window);

/* Scrolls to keep the selected row on a page of this many. */
void view_fit(struct view *view, size_t page_size);

/* `key` is a character or an enum view_key. */
enum view_request view_press(struct view *view, int key);
