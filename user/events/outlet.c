#include "events/outlet.h"

void outlet_fail(struct outlet *outlet, GError *error)
{
    if (outlet->failure)
        g_error_free(error);
    else
        outlet->failure = error;
}

static void give_up_sink(struct outlet *outlet, GError *error)
{
    outlet->sink = NULL;
    outlet_fail(outlet, error);
}

bool outlet_is_behind(const struct outlet *outlet)
{
    return outlet->sink && sink_backlog(outlet->sink) >= outlet->max_backlog;
}

bool outlet_has_room(struct outlet *outlet)
{
    if (!outlet_is_behind(outlet))
        return true;
    tally_lost(outlet->tallies, 1);
    tally_trouble(outlet->tallies, "events lost because the output was read too slowly", 1);
    return false;
}

void outlet_emit(struct outlet *outlet, const struct event *event)
{
    GError *error = NULL;
    if (event->kind == EVENT_CALL || event->kind == EVENT_RETURN || event->kind == EVENT_SAMPLE) {
        if (!outlet_has_room(outlet))
            return;
        tally_events(outlet->tallies, 1);
        tally_weight(outlet->tallies, event);
    }
    if (outlet->sink && !outlet->sink->write(outlet->sink, event, &error))
        give_up_sink(outlet, error);
}

void outlet_flush(struct outlet *outlet, uint64_t complete_ns)
{
    GError *error = NULL;
    if (outlet->sink && outlet->sink->flush && !outlet->sink->flush(outlet->sink, complete_ns, &error))
        give_up_sink(outlet, error);
}

uint64_t outlet_interval_end(const struct outlet *outlet, uint64_t time_ns)
{
    return outlet->sink ? sink_interval_end(outlet->sink, time_ns) : UINT64_MAX;
}
