#include "output/measure.h"

#include <math.h>

#include "output/frame_filter.h"
#include "output/names.h"
#include "output/text.h"

struct measure measure_of_start(const struct start_event *start)
{
    static const char *const units[] = {
        [PROFILE_OFF_CPU] = "off CPU", [PROFILE_HEAP] = "in use", [PROFILE_WALL] = "on and off CPU"};
    return (struct measure){start->profile, start->period_ns, units[start->profile] ?: profile_unit_name(start)};
}

/* Three significant digits, like a duration. */
static void append_size(GString *out, uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double size = bytes;
    for (; size >= 999.5; unit++)
        size /= 1024;
    unsigned decimals = !unit || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    append_fixed_point(out, llround(size * (decimals == 2 ? 100 : decimals ? 10 : 1)), decimals);
    g_string_append_printf(out, " %s", units[unit]);
}

void measure_append(GString *out, const struct measure *measure, uint64_t weight)
{
    if (weight && profile_weighs_time(measure->profile))
        text_append_duration(out, weight);
    else if (weight && measure->profile == PROFILE_HEAP)
        append_size(out, weight);
    else
        append_unsigned(out, weight);
}

void measure_append_with_unit(GString *out, const struct measure *measure, uint64_t weight)
{
    measure_append(out, measure, weight);
    append(out, " ");
    append(out, measure->unit);
}

int measure_width(const struct measure *measure, uint64_t whole)
{
    g_autoptr(GString) largest = g_string_new(NULL);
    measure_append(largest, measure, whole);
    if (profile_weighs_time(measure->profile))
        return MAX(largest->len, strlen("1.00 ms"));
    return measure->profile == PROFILE_HEAP ? strlen("1.00 KiB") : largest->len;
}

void measure_append_share(GString *out, const struct measure *measure, uint64_t part, uint64_t whole, int width)
{
    g_string_append_printf(out, "%6.2f%%  ", percent_of(part, whole));
    size_t start = out->len;
    measure_append(out, measure, part);
    text_pad_left(out, start, width);
    append(out, "  ");
}

static bool is_in_system_library(const struct frame *frame)
{
    static const char *const prefixes[] = {"libc.so",  "libc-2.",      "libpthread", "libc.musl",
                                           "ld-musl-", "libstdc++.so", "libc++.so",  "[vdso]"};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(frame->module->name, prefixes[i]))
            return true;
    }
    return false;
}

/* A block's stack ends in the function that allocated it, wherever that one comes from. */
static const struct stack *caller_of_allocator(const struct stack *stack)
{
    while (stack && stack->frame->inlined)
        stack = stack->caller;
    return stack ? stack->caller : NULL;
}

static bool is_function(const struct stack *stack)
{
    return stack && stack->frame->kind != FRAME_TRUNCATED;
}

const struct stack *measure_charged_frame(const struct measure *measure, const struct stack *stack)
{
    if (!profile_weighs_time(measure->profile) && measure->profile != PROFILE_HEAP)
        return stack;
    for (const struct stack *node = stack; node; node = node->caller) {
        if (node->frame->language)
            return node;
    }
    const struct stack *user = stack_without_kernel(stack);
    const struct stack *own = measure->profile == PROFILE_HEAP ? caller_of_allocator(user) : user;
    while (own && is_in_system_library(own->frame))
        own = own->caller;
    return is_function(own) ? own : is_function(user) ? user : stack;
}
