#include "top/paint.h"

#include <curses.h>
#include <wchar.h>

#include "base/text.h"
#include "top/columns.h"

#define KEYS "Enter callers  Esc back  s sort  g group  / filter  Space pause  w save  q quit"
#define KEYS_WHILE_TYPING "type a filter; Enter keeps it, Esc clears it"

enum {
    TITLE_LINE,
    STATE_LINE,
    HEADING_LINE,
    FIRST_ROW_LINE,
    LINES_BELOW = 2, /* a message, and the keys */
    LEAST_NAME_WIDTH = 8,
    WIDTH_OF_FIGURES = 40,
};

/* The colours are those of snag's text. A pair's number is its frame kind. */
void paint_prepare_colours(void)
{
    const char *no_colour = g_getenv("NO_COLOR");
    if ((no_colour && *no_colour) || start_color() == ERR || use_default_colors() == ERR)
        return;
    init_pair(FRAME_KERNEL, COLOR_YELLOW, -1);
    init_pair(FRAME_JIT, COLOR_GREEN, -1);
}

static attr_t look_of(enum frame_kind kind)
{
    return kind == FRAME_TRUNCATED ? A_DIM : COLOR_PAIR(kind);
}

/* Where the line has got to. ncurses would wrap, and does not move past the last cell. */
struct pen {
    int line, column;
};

static void put_character(struct pen *pen, wchar_t character, int width)
{
    if (pen->column + width <= COLS)
        mvaddnwstr(pen->line, pen->column, &character, 1);
    pen->column += width;
}

/* `text` is printable. What the locale cannot show in cells of its own is written as an escape. */
static void put(struct pen *pen, const char *text, attr_t look)
{
    attrset(look);
    for (; *text && pen->column < COLS; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        int width = wcwidth(character);
        char escape[sizeof "\\U00000000"] = "";
        if (width > 0)
            put_character(pen, character, width);
        else
            g_snprintf(escape, sizeof escape, character > 0xffff ? "\\U%08x" : "\\u%04x", character);
        for (const char *at = escape; *at; at++)
            put_character(pen, *at, 1);
    }
}

static void put_rest(struct pen *pen, const char *text, attr_t look)
{
    put(pen, text, look);
    while (pen->column < COLS)
        put_character(pen, ' ', 1);
}

static void put_line(int line, const char *text, attr_t look)
{
    put_rest(&(struct pen){line, 0}, text, look);
}

static void paint_title(const struct view *view)
{
    g_autoptr(GString) text = g_string_new(view->is_paused ? "snag top, paused: " : "snag top: ");
    if (view->ranking)
        columns_append_title(text, view->ranking);
    else
        g_string_append(text, "waiting for the first interval");
    put_line(TITLE_LINE, text->str, A_BOLD);
}

static void paint_state(const struct view *view)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "by %s, sorted by %s", grouping_names[view->grouping], ordering_names[view->ordering]);
    if (view->ranking && view->ranking->rows->len)
        g_string_append_printf(text, ", row %zu of %u", view->selected + 1, view->ranking->rows->len);
    else if (view->ranking)
        g_string_append(text, ", no rows");
    for (size_t i = 0; i < view->chain->len; i++) {
        const struct subject *subject = view->chain->pdata[i];
        g_string_append_printf(text, "%s%s", i ? " <- " : "; callers of ", subject->function);
    }
    if (!view->chain->len && (view->is_typing || view->filter->len)) {
        g_string_append(text, "; filter: ");
        text_append_printable(text, view->filter->str, -1);
        g_string_append(text, view->is_typing ? "_" : "");
    }
    put_line(STATE_LINE, text->str, A_NORMAL);
}

static void paint_rows(const struct view *view)
{
    const GPtrArray *rows = view->ranking->rows;
    size_t end = MIN(view->first + view->page_size, rows->len);
    struct columns columns = columns_fit(view->ranking, end, MAX((COLS - WIDTH_OF_FIGURES) / 3, LEAST_NAME_WIDTH));
    g_autoptr(GString) text = g_string_new(NULL);
    columns_append_heading(text, &columns);
    put_line(HEADING_LINE, text->str, A_BOLD);
    for (size_t i = view->first; i < end; i++) {
        const struct ranked_row *row = rows->pdata[i];
        struct pen pen = {FIRST_ROW_LINE + i - view->first, 0};
        bool is_selected = i == view->selected;
        columns_append_row(g_string_truncate(text, 0), &columns, row);
        put(&pen, text->str, is_selected ? A_REVERSE : A_NORMAL);
        put_rest(&pen, row->subject.function, is_selected ? A_REVERSE : look_of(row->subject.kind));
    }
}

/* On a very low screen, the rows come before the lines below them. */
void paint_view(struct view *view, const char *message)
{
    bool has_footer = LINES > FIRST_ROW_LINE + LINES_BELOW;
    view_fit(view, MAX(LINES - FIRST_ROW_LINE - (has_footer ? LINES_BELOW : 0), 1));
    erase();
    paint_title(view);
    paint_state(view);
    if (view->ranking)
        paint_rows(view);
    if (!has_footer)
        return;
    put_line(LINES - 2, message ?: "", A_NORMAL);
    put_line(LINES - 1, view->is_typing ? KEYS_WHILE_TYPING : KEYS, A_DIM);
}
