#include "output/intervals.h"

#include "output/tally_sums.h"

struct intervals {
    struct event_sink sink;
    struct event_sink *output;
    uint64_t period_ns;
    struct event start; /* of the current interval */
    bool has_started;
    uint64_t last_cut_ns; /* a cut at the run's planned end would leave a sliver of an interval after it */
    char *command_line, *weight_label;
    struct {
        uint64_t events, stacks, incomplete;
    } in_current;
    struct {
        uint64_t events, stacks, lost;
        struct tally_sums incomplete, troubles;
    } in_earlier;
};

/* What `total` has beyond `*earlier`, which then includes it. */
static uint64_t take_increase(uint64_t *earlier, uint64_t total)
{
    uint64_t increase = total - MIN(total, *earlier);
    *earlier += increase;
    return increase;
}

/* The same for each tally, up to `most` in all. The result is the caller's to destroy. */
static struct tally_sums take_increases(struct tally_sums *earlier, const struct tally *totals, size_t count,
                                        uint64_t most)
{
    struct tally_sums increases = tally_sums_create();
    for (size_t i = 0; i < count; i++) {
        uint64_t before = MIN(totals[i].count, tally_sums_count(earlier, totals[i].what));
        struct tally increase = {totals[i].what, MIN(totals[i].count - before, most)};
        most -= increase.count;
        tally_sums_add(earlier, &increase, 1);
        tally_sums_add(&increases, &increase, 1);
    }
    return increases;
}

/* An interval's summary is what the run's has gained since the one before, so that they add up to it. */
static bool finish_current(struct intervals *intervals, uint64_t time_ns, const struct summary_event *run,
                           uint64_t most_incomplete, GError **error)
{
    struct event own = {.kind = EVENT_SUMMARY, .time_ns = time_ns};
    own.summary.events = take_increase(&intervals->in_earlier.events, run->events);
    own.summary.stacks = take_increase(&intervals->in_earlier.stacks, run->stacks);
    own.summary.lost = take_increase(&intervals->in_earlier.lost, run->lost);
    struct tally_sums incomplete =
        take_increases(&intervals->in_earlier.incomplete, run->incomplete, run->incomplete_count, most_incomplete);
    struct tally_sums troubles =
        take_increases(&intervals->in_earlier.troubles, run->troubles, run->trouble_count, UINT64_MAX);
    tally_sums_show(&own.summary, &incomplete, &troubles);
    bool is_written = intervals->output->write(intervals->output, &own, error);
    tally_sums_destroy(&incomplete);
    tally_sums_destroy(&troubles);
    return is_written;
}

/* The source has also counted the stacks that are still on their way, and those belong to the next interval. */
static bool finish_early(struct intervals *intervals, uint64_t time_ns, GError **error)
{
    const struct start_event *start = &intervals->start.start;
    struct summary_event run =
        start->summary_so_far ? *start->summary_so_far(start->source) : (struct summary_event){0};
    run.events = intervals->in_earlier.events + intervals->in_current.events;
    run.stacks = intervals->in_earlier.stacks + intervals->in_current.stacks;
    return finish_current(intervals, time_ns, &run, intervals->in_current.incomplete, error);
}

static bool cut_if_due(struct intervals *intervals, uint64_t time_ns, GError **error)
{
    uint64_t start_ns = intervals->start.time_ns, period_ns = intervals->period_ns;
    time_ns = MIN(time_ns, intervals->last_cut_ns);
    if (!intervals->has_started || time_ns < start_ns + period_ns)
        return true;
    uint64_t elapsed_ns = (time_ns - start_ns) / period_ns * period_ns;
    if (!finish_early(intervals, start_ns + elapsed_ns, error))
        return false;
    memset(&intervals->in_current, 0, sizeof intervals->in_current);
    intervals->start.time_ns += elapsed_ns;
    intervals->start.start.wall_time_ns += elapsed_ns;
    return intervals->output->write(intervals->output, &intervals->start, error);
}

static bool intervals_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct intervals *intervals = (struct intervals *)sink;
    if (event->kind == EVENT_SUMMARY)
        return finish_current(intervals, event->time_ns, &event->summary, UINT64_MAX, error);
    if (event->kind == EVENT_START) {
        intervals->start = *event;
        intervals->start.start.command_line = intervals->command_line = g_strdup(event->start.command_line);
        intervals->start.start.weight_label = intervals->weight_label = g_strdup(event->start.weight_label);
        intervals->has_started = true;
        if (event->start.planned_ns)
            intervals->last_cut_ns = event->time_ns + event->start.planned_ns - 1;
    } else if (event->kind == EVENT_SAMPLE || event->kind == EVENT_CALL || event->kind == EVENT_RETURN) {
        if (!cut_if_due(intervals, event->time_ns, error))
            return false;
        intervals->in_current.events++;
        intervals->in_current.stacks += event->stack != NULL;
        intervals->in_current.incomplete += stack_is_incomplete(event->stack);
    }
    return intervals->output->write(intervals->output, event, error);
}

static bool intervals_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct intervals *intervals = (struct intervals *)sink;
    /* The end of time says only that the run is over. */
    if (time_ns != UINT64_MAX && !cut_if_due(intervals, time_ns, error))
        return false;
    return !intervals->output->flush || intervals->output->flush(intervals->output, time_ns, error);
}

static size_t intervals_backlog(const struct event_sink *sink)
{
    return sink_backlog(((const struct intervals *)sink)->output);
}

static uint64_t intervals_interval_end(const struct event_sink *sink, uint64_t time_ns)
{
    const struct intervals *intervals = (const struct intervals *)sink;
    uint64_t start_ns = intervals->start.time_ns, period_ns = intervals->period_ns;
    uint64_t end_ns = start_ns + ((MAX(time_ns, start_ns) - start_ns) / period_ns + 1) * period_ns;
    return end_ns <= intervals->last_cut_ns ? end_ns : UINT64_MAX;
}

static void intervals_destroy(struct event_sink *sink)
{
    struct intervals *intervals = (struct intervals *)sink;
    sink_destroy(intervals->output);
    tally_sums_destroy(&intervals->in_earlier.incomplete);
    tally_sums_destroy(&intervals->in_earlier.troubles);
    g_free(intervals->command_line);
    g_free(intervals->weight_label);
    g_free(intervals);
}

struct event_sink *intervals_create(uint64_t period_ns, struct event_sink *output)
{
    struct intervals *intervals = g_new(struct intervals, 1);
    *intervals = (struct intervals){
        .sink = {intervals_write, intervals_flush, intervals_destroy, intervals_backlog, intervals_interval_end},
        .output = output,
        .period_ns = period_ns,
        .last_cut_ns = UINT64_MAX,
        .in_earlier = {.incomplete = tally_sums_create(), .troubles = tally_sums_create()},
    };
    return &intervals->sink;
}

const struct event_sink *intervals_output(const struct event_sink *sink)
{
    return ((const struct intervals *)sink)->output;
}
