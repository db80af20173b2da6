#include "output/merge.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "output/names.h"
#include "output/tally_sums.h"
#include "output/totals_sums.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

struct merge {
    struct event_sink sink;
    const struct event_filter *filter;
    struct event_sink *output;
    struct frame_filter *frames;
    bool picks_events; /* by their thread or time */
    bool is_filtering; /* so, or by their frames */

    enum profile_kind profile;
    char *measure; /* what the weights mean; NULL before the first stream */

    /* Streams come from different boots and machines, so only their wall clocks can be compared. */
    bool has_started;
    uint64_t first_start_ns, first_wall_time_ns;
    uint64_t to_elapsed_ns; /* what to add to a time of the current stream */
    uint64_t end_ns;        /* elapsed */

    struct summary_event summary;
    struct tally_sums incomplete, troubles;
    struct totals_sums *totals;
    uint64_t kept, kept_stacks, kept_incomplete;
};

static bool is_listed(const GArray *ids, pid_t id)
{
    for (size_t i = 0; ids && i < ids->len; i++) {
        if (g_array_index(ids, pid_t, i) == id)
            return true;
    }
    return !ids;
}

static bool matches_name(const GPtrArray *patterns, const char *name)
{
    for (size_t i = 0; name && i < patterns->len; i++) {
        if (!strcmp(patterns->pdata[i], name) || !fnmatch(patterns->pdata[i], name, 0))
            return true;
    }
    return false;
}

static bool is_in_cgroup(const char *path, const char *ancestor)
{
    if (g_str_has_prefix(ancestor, CGROUP_MOUNT))
        ancestor += strlen(CGROUP_MOUNT);
    ancestor += strspn(ancestor, "/");
    size_t length = strlen(ancestor);
    while (length && ancestor[length - 1] == '/')
        length--;
    path = path ? path + strspn(path, "/") : "";
    return !length || (!strncmp(path, ancestor, length) && (!path[length] || path[length] == '/'));
}

static bool is_in_span(const struct merge *merge, uint64_t time_ns)
{
    const struct event_filter *filter = merge->filter;
    int64_t elapsed_ns = time_ns + merge->to_elapsed_ns;
    return (!filter->from_ns || elapsed_ns >= (int64_t)filter->from_ns) &&
           (!filter->to_ns || elapsed_ns < (int64_t)filter->to_ns);
}

/* A sample that weighs time ends at its own time. This keeps the part of it that lies in the span, if any does. */
static bool cut_to_span(const struct merge *merge, struct event *sample)
{
    const struct event_filter *filter = merge->filter;
    __int128 end = (int64_t)(sample->time_ns + merge->to_elapsed_ns), start = end - sample->weight;
    __int128 kept_start = filter->from_ns ? MAX(start, filter->from_ns) : start;
    __int128 kept_end = filter->to_ns ? MIN(end, filter->to_ns) : end;
    sample->time_ns -= end - kept_end;
    sample->weight = kept_end - kept_start;
    return kept_start < kept_end;
}

static bool keeps_thread(const struct event_filter *filter, const struct event_thread *thread)
{
    if (filter->comms && !matches_name(filter->comms, thread->comm) &&
        !matches_name(filter->comms, thread->process_comm))
        return false;
    return is_listed(filter->pids, thread->pid) && is_listed(filter->tids, thread->tid) &&
           (!filter->cgroup || is_in_cgroup(thread->cgroup, filter->cgroup));
}

/* An interval goes by its middle, since its ends are never just where they were meant to be. */
static bool add_totals(struct merge *merge, const struct event *event, GError **error)
{
    const struct event_filter *filter = merge->filter;
    const struct totals_event *totals = &event->totals;
    if (merge->picks_events && !totals->to_ns)
        return fail(error, STATUS_USAGE, "this capture holds counts for a whole run, which cannot be filtered");
    if (filter->pids || filter->tids || filter->comms || filter->cgroup)
        return fail(error, STATUS_USAGE, "this capture holds totals, which can be filtered only by --from and --to");
    struct event kept = *event;
    if (!is_in_span(merge, totals->from_ns / 2 + totals->to_ns / 2) || !frame_filter_apply(merge->frames, &kept))
        return true;
    event = &kept;
    merge->kept += event_tally(event);
    if (filter->keeps_intervals && totals_sums_is_new_table(merge->totals, event) &&
        !totals_sums_write(merge->totals, merge->output, true, error))
        return false;
    return totals_sums_add(merge->totals, event, error);
}

static bool pick(const struct merge *merge, struct event *event)
{
    bool has_length = event->kind == EVENT_SAMPLE && profile_weighs_time(merge->profile);
    return keeps_thread(merge->filter, &event->thread) &&
           (has_length ? cut_to_span(merge, event) : is_in_span(merge, event->time_ns));
}

static bool write_filtered(struct merge *merge, struct event event, GError **error)
{
    if (merge->picks_events && !pick(merge, &event))
        return true;
    if (!frame_filter_apply(merge->frames, &event))
        return true;
    if (merge->filter->has_one_clock)
        event.time_ns += merge->to_elapsed_ns + merge->first_start_ns;
    summary_weigh(&merge->summary, &event);
    merge->kept += event_tally(&event);
    merge->kept_stacks += event.stack != NULL;
    merge->kept_incomplete += stack_is_incomplete(event.stack);
    return merge->output->write(merge->output, &event, error);
}

static bool forget_stacks(struct merge *merge, GError **error)
{
    frame_filter_forget(merge->frames);
    return merge->output->write(merge->output, &(struct event){.kind = EVENT_FORGET_STACKS}, error);
}

static char *measure_of(const struct start_event *start, bool with_rate)
{
    if (start->profile == PROFILE_CPU && with_rate)
        return g_strdup_printf("samples every %" PRIu64 " ns", start->period_ns);
    return g_strdup(profile_unit_name(start));
}

static bool begin_stream(struct merge *merge, const struct event *event, GError **error)
{
    /* Shares can be compared across rates, but samples cannot be added up. */
    g_autofree char *measure = measure_of(&event->start, merge->has_started);
    g_autofree char *earlier = merge->measure;
    merge->measure = measure_of(&event->start, true);
    if (earlier && (merge->has_started ? strcmp(earlier, measure) != 0 : !g_str_has_prefix(earlier, measure)))
        return fail(error, STATUS_USAGE, "one capture counts %s and another %s; report them one by one", earlier,
                    merge->measure);

    bool is_first = !merge->has_started;
    if (is_first) {
        merge->has_started = true;
        merge->profile = event->start.profile;
        merge->first_start_ns = event->time_ns;
        merge->first_wall_time_ns = event->start.wall_time_ns;
        merge->summary = (struct summary_event){0};
        merge->end_ns = merge->kept = merge->kept_stacks = merge->kept_incomplete = 0;
        tally_sums_clear(&merge->incomplete);
        tally_sums_clear(&merge->troubles);
    }
    merge->to_elapsed_ns = event->start.wall_time_ns - merge->first_wall_time_ns - event->time_ns;
    return !is_first || merge->output->write(merge->output, event, error);
}

static bool end_stream(struct merge *merge, const struct event *event, GError **error)
{
    const struct summary_event *summary = &event->summary;
    merge->end_ns = MAX((int64_t)merge->end_ns, (int64_t)(event->time_ns + merge->to_elapsed_ns));
    totals_sums_end_stream(merge->totals);
    merge->summary.events += summary->events;
    merge->summary.lost += summary->lost;
    merge->summary.stacks += summary->stacks;
    tally_sums_add(&merge->troubles, summary->troubles, summary->trouble_count);
    if (!merge->is_filtering)
        tally_sums_add(&merge->incomplete, summary->incomplete, summary->incomplete_count);
    return forget_stacks(merge, error);
}

static bool merge_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct merge *merge = (struct merge *)sink;
    if (event->kind == EVENT_START)
        return begin_stream(merge, event, error);
    if (event->kind == EVENT_SUMMARY)
        return end_stream(merge, event, error);
    if (event->kind == EVENT_TOTALS)
        return add_totals(merge, event, error);
    if (event->kind == EVENT_FORGET_STACKS)
        return forget_stacks(merge, error);
    if (event->kind != EVENT_WARNING)
        return write_filtered(merge, *event, error);
    log_warning("while recording: %s", event->warning);
    return merge->output->write(merge->output, event, error);
}

static bool merge_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct event_sink *output = ((struct merge *)sink)->output;
    return !output->flush || output->flush(output, time_ns, error);
}

struct merge *merge_create(const struct event_filter *filter, struct event_sink *output)
{
    struct merge *merge = g_new(struct merge, 1);
    bool picks_events =
        filter->pids || filter->tids || filter->comms || filter->cgroup || filter->from_ns || filter->to_ns;
    *merge = (struct merge){
        .sink = {.write = merge_write, .flush = merge_flush},
        .filter = filter,
        .output = output,
        .frames = frame_filter_create(&filter->frames),
        .picks_events = picks_events,
        .is_filtering = picks_events || filter->frames.focused || filter->frames.ignored,
        .incomplete = tally_sums_create(),
        .troubles = tally_sums_create(),
        .totals = totals_sums_create(),
    };
    return merge;
}

void merge_destroy(struct merge *merge)
{
    tally_sums_destroy(&merge->incomplete);
    tally_sums_destroy(&merge->troubles);
    totals_sums_destroy(merge->totals);
    frame_filter_destroy(merge->frames);
    g_free(merge->measure);
    g_free(merge);
}

struct event_sink *merge_input(struct merge *merge)
{
    return &merge->sink;
}

const struct summary_event *merge_finish(struct merge *merge, GError **error)
{
    struct summary_event *summary = &merge->summary;
    if (!totals_sums_write(merge->totals, merge->output, merge->filter->keeps_intervals, error))
        return NULL;
    if (merge->is_filtering) {
        summary->events = merge->kept;
        summary->stacks = merge->kept_stacks;
        tally_sums_add(&merge->incomplete, &(struct tally){"any reason", merge->kept_incomplete}, 1);
    }
    tally_sums_show(summary, &merge->incomplete, &merge->troubles);
    merge->has_started = false;
    struct event event = {.kind = EVENT_SUMMARY, .time_ns = merge->first_start_ns + merge->end_ns, .summary = *summary};
    return merge->output->write(merge->output, &event, error) ? summary : NULL;
}

enum profile_kind merge_profile(const struct merge *merge)
{
    return merge->profile;
}
