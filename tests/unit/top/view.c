#include "top/view.h"

#include <criterion/criterion.h>
#include <string.h>

enum {
    INTERVALS = 12,
    IN_WINDOW = 3,
    SAMPLES = 40, /* in each interval */
    DEEPEST = 7,
    KEYS_PER_INTERVAL = 150,
};

/* Each stack as a letter for each function, the innermost first, and then the initial of "[no caller]". */
static char stacks[INTERVALS * SAMPLES][DEEPEST + 2];

static bool show(void *view, GPtrArray *window, GError **error G_GNUC_UNUSED)
{
    view_show(view, window);
    g_ptr_array_unref(window);
    return true;
}

static void write_interval(struct event_sink *sink, struct stack_table *table, size_t interval, GRand *random)
{
    const struct frame_module *module =
        stack_table_module(table, &(struct frame_module){.name = "app", .path = "", .build_id = ""});
    sink->write(sink, &(struct event){EVENT_START, interval + 1, .start.profile = PROFILE_CPU}, NULL);
    for (size_t i = interval * SAMPLES; i < (interval + 1) * SAMPLES; i++) {
        struct event sample = {EVENT_SAMPLE, interval + 1, {1, 1, "app", "app", "/"}, .weight = 1};
        int depth = g_rand_int_range(random, 1, DEEPEST + 1);
        stacks[i][depth] = '[';
        while (depth--) {
            char name[2] = {(char)g_rand_int_range(random, 'a', 'e')};
            stacks[i][depth] = *name;
            sample.stack = stack_table_push(
                table, sample.stack, stack_table_frame(table, &(struct frame){.function = name, .module = module}));
        }
        sink->write(sink, &sample, NULL);
    }
    sink->write(sink, &(struct event){.kind = EVENT_SUMMARY, .time_ns = interval + 2}, NULL);
}

static void check_row(const struct view *view, const struct ranked_row *row, size_t intervals)
{
    g_autoptr(GString) chain = g_string_new(NULL);
    for (size_t i = 0; i < view->chain->len; i++)
        g_string_append_c(chain, *((const struct subject *)view->chain->pdata[i])->function);
    g_string_append_c(chain, *row->subject.function);
    uint64_t self = 0, total = 0;
    for (size_t i = (intervals - MIN(intervals, IN_WINDOW)) * SAMPLES; i < intervals * SAMPLES; i++) {
        self += g_str_has_prefix(stacks[i], chain->str);
        total += g_str_has_prefix(strchr(stacks[i], *chain->str) ?: "", chain->str);
    }
    if (row->self != self || row->total != total)
        cr_assert_fail("the figures of %s", chain->str);
}

Test(top, whatever_is_typed_each_row_has_what_a_search_of_the_stacks_finds)
{
    static const int keys[] = {'\r', '\r', '\r', 'j', 'j', 'k', '>', 'd', 's', 'g', '/', 'b', 0xe9, 0x1b, 0x7f};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct view view;
    view_init(&view, &(struct ranking_query){0});
    struct stack_table *table = stack_table_create();
    auto_ptr(event_sink) sink =
        window_sink_create(&(struct window_options){.slice_count = IN_WINDOW, .take = show, .user = &view});
    unsigned longest_chain = 0;
    for (size_t interval = 0; interval < INTERVALS; interval++) {
        write_interval(sink, table, interval, random);
        for (int turn = 0; turn < KEYS_PER_INTERVAL; turn++) {
            view_press(&view, keys[g_rand_int_range(random, 0, G_N_ELEMENTS(keys))]);
            view_fit(&view, g_rand_int_range(random, 0, 5));
            const GPtrArray *rows = view.ranking->rows;
            if (view.selected >= MAX(rows->len, 1) || view.selected - view.first >= view.page_size)
                cr_assert_fail("the selected row is out of sight");
            for (size_t i = 0; i < rows->len; i++)
                check_row(&view, rows->pdata[i], interval + 1);
            longest_chain = MAX(longest_chain, view.chain->len);
        }
    }
    cr_expect_geq(longest_chain, 3);
    view_deinit(&view);
    stack_table_destroy(table);
}
