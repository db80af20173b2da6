#include "output/rotation.h"

#include "output/format.h"
#include "output/path.h"
#include "output/perf_symbols.h"
#include "output/tally_sums.h"

struct rotation {
    struct event_sink sink;
    struct output_options options;
    char *stem, *ending;
    unsigned file_count;
    GQueue paths; /* of the files that are kept, oldest first */
    struct event_sink *current;
    struct event start; /* of the current file */
    bool has_started;
    char *command_line, *weight_label;
    struct {
        uint64_t events, stacks, incomplete;
    } in_current;
    struct {
        uint64_t events, stacks, lost;
        struct tally_sums incomplete, troubles;
    } in_earlier;
};

static struct event_sink *open_next(struct rotation *rotation, GError **error)
{
    char *path = g_strdup_printf("%s.%04u%s", rotation->stem, ++rotation->file_count, rotation->ending);
    g_queue_push_tail(&rotation->paths, path);
    struct output_options options = rotation->options;
    options.path = path;
    options.rotate_ns = options.keep = 0;
    return output_open(&options, error);
}

/* Called when the newest file is complete, so that `keep` whole files are there at all times. */
static void remove_oldest(struct rotation *rotation)
{
    while (rotation->options.keep && rotation->paths.length > rotation->options.keep) {
        g_autofree char *path = g_queue_pop_head(&rotation->paths);
        auto_fd folder_fd = output_path_open_folder(path, NULL);
        unlinkat(folder_fd, output_path_name(path), 0);
        if (rotation->options.format == FORMAT_PERF)
            perf_symbols_remove(folder_fd, path);
    }
}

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

/* A file's summary is what the run's has gained since the file before, so that they add up to it. */
static bool finish_current(struct rotation *rotation, uint64_t time_ns, const struct summary_event *run,
                           uint64_t most_incomplete, GError **error)
{
    struct event own = {.kind = EVENT_SUMMARY, .time_ns = time_ns};
    own.summary.events = take_increase(&rotation->in_earlier.events, run->events);
    own.summary.stacks = take_increase(&rotation->in_earlier.stacks, run->stacks);
    own.summary.lost = take_increase(&rotation->in_earlier.lost, run->lost);
    struct tally_sums incomplete =
        take_increases(&rotation->in_earlier.incomplete, run->incomplete, run->incomplete_count, most_incomplete);
    struct tally_sums troubles =
        take_increases(&rotation->in_earlier.troubles, run->troubles, run->trouble_count, UINT64_MAX);
    tally_sums_show(&own.summary, &incomplete, &troubles);
    bool is_written = rotation->current->write(rotation->current, &own, error);
    tally_sums_destroy(&incomplete);
    tally_sums_destroy(&troubles);
    if (is_written)
        remove_oldest(rotation);
    return is_written;
}

/* The source has also counted the stacks that are still on their way, and those belong to the next file. */
static bool finish_early(struct rotation *rotation, uint64_t time_ns, GError **error)
{
    const struct start_event *start = &rotation->start.start;
    struct summary_event run =
        start->summary_so_far ? *start->summary_so_far(start->source) : (struct summary_event){0};
    run.events = rotation->in_earlier.events + rotation->in_current.events;
    run.stacks = rotation->in_earlier.stacks + rotation->in_current.stacks;
    return finish_current(rotation, time_ns, &run, rotation->in_current.incomplete, error);
}

static bool rotate_if_due(struct rotation *rotation, uint64_t time_ns, GError **error)
{
    uint64_t start_ns = rotation->start.time_ns, period_ns = rotation->options.rotate_ns;
    if (!rotation->has_started || time_ns < start_ns + period_ns)
        return true;
    uint64_t elapsed_ns = (time_ns - start_ns) / period_ns * period_ns;
    if (!finish_early(rotation, start_ns + elapsed_ns, error))
        return false;
    memset(&rotation->in_current, 0, sizeof rotation->in_current);
    rotation->start.time_ns += elapsed_ns;
    rotation->start.start.wall_time_ns += elapsed_ns;
    rotation->current->destroy(rotation->current);
    rotation->current = open_next(rotation, error);
    return rotation->current && rotation->current->write(rotation->current, &rotation->start, error);
}

static bool rotation_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct rotation *rotation = (struct rotation *)sink;
    if (event->kind == EVENT_SUMMARY)
        return finish_current(rotation, event->time_ns, &event->summary, UINT64_MAX, error);
    if (event->kind == EVENT_START) {
        rotation->start = *event;
        rotation->start.start.command_line = rotation->command_line = g_strdup(event->start.command_line);
        rotation->start.start.weight_label = rotation->weight_label = g_strdup(event->start.weight_label);
        rotation->has_started = true;
    } else if (event->kind == EVENT_SAMPLE || event->kind == EVENT_CALL || event->kind == EVENT_RETURN) {
        if (!rotate_if_due(rotation, event->time_ns, error))
            return false;
        rotation->in_current.events++;
        rotation->in_current.stacks += event->stack != NULL;
        rotation->in_current.incomplete += stack_is_incomplete(event->stack);
    }
    return rotation->current->write(rotation->current, event, error);
}

static bool rotation_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct rotation *rotation = (struct rotation *)sink;
    /* The end of time says only that the run is over. */
    if (time_ns != UINT64_MAX && !rotate_if_due(rotation, time_ns, error))
        return false;
    return rotation->current->flush(rotation->current, time_ns, error);
}

static size_t rotation_backlog(const struct event_sink *sink)
{
    return sink_backlog(((const struct rotation *)sink)->current);
}

static uint64_t rotation_interval_end(const struct event_sink *sink, uint64_t time_ns)
{
    const struct rotation *rotation = (const struct rotation *)sink;
    uint64_t start_ns = rotation->start.time_ns, period_ns = rotation->options.rotate_ns;
    return start_ns + ((MAX(time_ns, start_ns) - start_ns) / period_ns + 1) * period_ns;
}

static void rotation_destroy(struct event_sink *sink)
{
    struct rotation *rotation = (struct rotation *)sink;
    if (rotation->current)
        rotation->current->destroy(rotation->current);
    g_queue_clear_full(&rotation->paths, g_free);
    tally_sums_destroy(&rotation->in_earlier.incomplete);
    tally_sums_destroy(&rotation->in_earlier.troubles);
    g_free(rotation->stem);
    g_free(rotation->ending);
    g_free(rotation->command_line);
    g_free(rotation->weight_label);
    g_free(rotation);
}

char *rotation_names(const struct event_sink *sink)
{
    const GQueue *paths = &((const struct rotation *)sink)->paths;
    return paths->length == 1 ? g_strdup(paths->head->data)
                              : g_strconcat(paths->head->data, " through ", paths->tail->data, NULL);
}

struct event_sink *rotation_open(const struct output_options *options, GError **error)
{
    if (output_path_is_stdout(options->path)) {
        error_set(error, STATUS_USAGE, "--rotate writes a series of files, which stdout cannot hold; name one with -o");
        return NULL;
    }
    const char *ending = format_ending_of_path(options->path);
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    struct rotation *rotation = g_new(struct rotation, 1);
    *rotation = (struct rotation){
        .sink = {rotation_write, rotation_flush, rotation_destroy, rotation_backlog, rotation_interval_end},
        .options = *options,
        .stem = g_strdup_printf("%.*s.%s", (int)(ending - options->path), options->path, time),
        .ending = g_strdup(ending),
        .in_earlier = {.incomplete = tally_sums_create(), .troubles = tally_sums_create()},
    };
    rotation->current = open_next(rotation, error);
    if (!rotation->current) {
        rotation_destroy(&rotation->sink);
        return NULL;
    }
    return &rotation->sink;
}
