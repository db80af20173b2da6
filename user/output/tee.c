#include "output/output.h"

struct tee {
    struct event_sink sink;
    struct event_sink *first, *second;
};

static bool tee_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct tee *tee = (struct tee *)sink;
    return tee->first->write(tee->first, event, error) && tee->second->write(tee->second, event, error);
}

static bool flush_one(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    return !sink->flush || sink->flush(sink, time_ns, error);
}

static bool tee_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct tee *tee = (struct tee *)sink;
    return flush_one(tee->first, time_ns, error) && flush_one(tee->second, time_ns, error);
}

static size_t tee_backlog(const struct event_sink *sink)
{
    const struct tee *tee = (const struct tee *)sink;
    return MAX(sink_backlog(tee->first), sink_backlog(tee->second));
}

static uint64_t tee_interval_end(const struct event_sink *sink, uint64_t time_ns)
{
    const struct tee *tee = (const struct tee *)sink;
    return MIN(sink_interval_end(tee->first, time_ns), sink_interval_end(tee->second, time_ns));
}

static void tee_destroy(struct event_sink *sink)
{
    struct tee *tee = (struct tee *)sink;
    tee->first->destroy(tee->first);
    tee->second->destroy(tee->second);
    g_free(tee);
}

struct event_sink *output_tee(struct event_sink *first, struct event_sink *second)
{
    struct tee *tee = g_new(struct tee, 1);
    *tee = (struct tee){{tee_write, tee_flush, tee_destroy, tee_backlog, tee_interval_end}, first, second};
    return &tee->sink;
}
