#include "top/columns.h"

#include <inttypes.h>

#include "base/clock.h"
#include "output/append.h"

#define CUT_MARK ".."

static const char *const group_headings[GROUPING_COUNT] = {"", "PROCESS", "CGROUP"};

static int width_of_character(const char *at)
{
    return g_unichar_iswide(g_utf8_get_char(at)) ? 2 : 1;
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text = g_utf8_next_char(text))
        width += width_of_character(text);
    return width;
}

static int widen(int width, const char *text, int widest)
{
    int wanted = width_of(text);
    return MAX(width, widest ? MIN(wanted, widest) : wanted);
}

struct columns columns_fit(const struct ranking *ranking, size_t count, int widest)
{
    struct columns columns = {
        .ranking = ranking,
        .count_width = MAX(measure_width(ranking->measure, ranking->whole), width_of("TOTAL")),
        .group_width = width_of(group_headings[ranking->grouping]),
        .module_width = width_of("MODULE"),
    };
    for (size_t i = 0; i < MIN(count, ranking->rows->len); i++) {
        const struct ranked_row *row = ranking->rows->pdata[i];
        columns.group_width = widen(columns.group_width, row->subject.group, widest);
        columns.module_width = widen(columns.module_width, row->module, widest);
    }
    return columns;
}

/* A cgroup is told from others by the end of its path, and all else by its beginning. */
static void append_cell(GString *out, const char *text, int width, bool keeps_end)
{
    if (!width)
        return;
    const char *end = text + strlen(text);
    int used = width_of(text);
    const char *mark = used > width ? CUT_MARK : "";
    for (used += strlen(mark); used > width;) {
        if (!keeps_end)
            end = g_utf8_prev_char(end);
        used -= width_of_character(keeps_end ? text : end);
        if (keeps_end)
            text = g_utf8_next_char(text);
    }
    g_string_append_printf(out, "%s%.*s%s%*s  ", keeps_end ? mark : "", (int)(end - text), text, keeps_end ? "" : mark,
                           width - used, "");
}

void columns_append_title(GString *out, const struct ranking *ranking)
{
    measure_append_with_unit(out, ranking->measure, ranking->whole);
    g_string_append_printf(out, " from %.1f to %.1f s, %" PRIu64 " lost", (double)ranking->from_ns / NS_PER_SECOND,
                           (double)ranking->to_ns / NS_PER_SECOND, ranking->lost);
    if (ranking->incomplete)
        g_string_append_printf(out, ", %" PRIu64 " incomplete", ranking->incomplete);
}

void columns_append_heading(GString *out, const struct columns *columns)
{
    g_string_append_printf(out, "  SELF%%  %*s   TOTAL%%  %*s  ", columns->count_width, "SELF", columns->count_width,
                           "TOTAL");
    append_cell(out, group_headings[columns->ranking->grouping], columns->group_width, false);
    append_cell(out, "MODULE", columns->module_width, false);
    append(out, "FUNCTION");
}

void columns_append_row(GString *out, const struct columns *columns, const struct ranked_row *row)
{
    const struct ranking *ranking = columns->ranking;
    measure_append_share(out, ranking->measure, row->self, ranking->whole, columns->count_width);
    measure_append_share(out, ranking->measure, row->total, ranking->whole, columns->count_width);
    append_cell(out, row->subject.group, columns->group_width, ranking->grouping == GROUP_BY_CGROUP);
    append_cell(out, *row->module ? row->module : "-", columns->module_width, false);
}
