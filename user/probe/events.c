#include "probe/events.h"

#include <fnmatch.h>
#include <signal.h>

#include "arch/system_calls.h"
#include "symbols/kernel_enums.h"

GArray *events_of_system_calls(const char *pattern, struct arena *arena)
{
    GArray *points = g_array_new(false, false, sizeof(struct event_point));
    for (int number = 0; number < MAX_SYSTEM_CALLS; number++) {
        g_autofree char *name = system_call_label(number);
        /* Only the glob for all takes those that have no name, so that `sys*` does not. */
        if (system_call_name(number) ? fnmatch(pattern, name, 0) != 0
                                     : !g_str_equal(pattern, name) && !g_str_equal(pattern, "*"))
            continue;
        struct system_call call = system_call_describe(number, arena);
        struct event_point point = {arena_strdup(arena, name),
                                    number,
                                    call.parameters,
                                    call.result,
                                    .may_fail = !call.never_returns,
                                    .is_past = true,
                                    .is_unlisted = !g_str_equal(pattern, name)};
        g_array_append_val(points, point);
    }
    return points;
}

GArray *events_of_signals(const char *pattern, struct arena *arena)
{
    GArray *points = g_array_new(false, false, sizeof(struct event_point));
    struct event_point point = {"fatal", FIRST_SIGNAL_EVENT, .variables = variables_of_signal(arena)};
    if (g_str_equal(pattern, point.name))
        return g_array_append_val(points, point);
    point.name = CRASH_NAME;
    if (g_str_equal(pattern, point.name))
        return g_array_append_val(points, point);
    const struct type *signals = type_of_signals();
    for (const struct enumerator *one = signals->enumerators; one < signals->enumerators + signals->count; one++) {
        g_autofree char *number = g_strdup_printf("%d", (int)one->value);
        point.name = one->name;
        point.number = FIRST_SIGNAL_EVENT + one->value;
        point.is_unlisted = strpbrk(pattern, "*?[");
        if (!fnmatch(pattern, one->name, FNM_CASEFOLD) || !g_ascii_strcasecmp(pattern, one->name + strlen("SIG")) ||
            g_str_equal(pattern, number))
            g_array_append_val(points, point);
    }
    return points;
}
