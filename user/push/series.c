#include "push/series.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "output/writer.h"
#include "push/labels.h"

/* By default, Pyroscope takes 16,000 stacks in a profile, and 2 MB of uncompressed profiles in a request. */
enum {
    MOST_STACKS = 15000,
    LARGEST_PLAIN_SIZE = 1 << 20,
    /* The most that pprof needs for these, beside their strings. */
    STACK_SIZE = 32,
    FRAME_IN_STACK_SIZE = 3,
    FRAME_SIZE = 64,
    /* A process can change its name at will, and each name would be a series. */
    MOST_SERIES = 1000,
    MOST_REMEMBERED = 10000,
};

#define OTHER_PROCESSES "other"
#define BETWEEN_WARNINGS_NS (60 * NS_PER_SECOND)

/* One series within one interval. If it outgrows a profile, it goes on in another. */
struct series {
    GBytes *labels;
    unsigned profile_count;
    struct writer *writer;   /* NULL between two profiles */
    struct output_file file; /* only its buffer */
    GHashTable *seen;        /* the stacks and frames in the profile */
    uint64_t samples;
    size_t stacks, size;
};

struct series_sink {
    struct event_sink sink;
    const GTree *given_labels;
    request_taker *take;
    void *user;
    struct event start;
    GHashTable *by_labels;  /* owns the series */
    GHashTable *by_process; /* by the length of its name, its name and its cgroup */
    GString *key;
    struct push_request *request; /* which is being filled; or NULL */
    uint64_t lost, merged;        /* samples, since the last warning */
    uint64_t next_warning_ns;
};

static void series_destroy(void *pointer)
{
    struct series *series = pointer;
    if (series->writer)
        series->writer->destroy(series->writer);
    g_string_free(series->file.buffer, TRUE);
    g_hash_table_unref(series->seen);
    g_bytes_unref(series->labels);
    g_free(series);
}

/* NULL if that would be one series too many. */
static struct series *find_or_add(struct series_sink *all, const char *name, const char *cgroup, unsigned most)
{
    g_autoptr(GTree) set = labels_of_process(all->given_labels, all->start.start.profile, name, cgroup);
    g_autoptr(GBytes) labels = push_encode_labels(set);
    struct series *series = g_hash_table_lookup(all->by_labels, labels);
    if (series || g_hash_table_size(all->by_labels) >= most)
        return series;
    series = g_new(struct series, 1);
    *series = (struct series){
        .labels = g_steal_pointer(&labels), .file.buffer = g_string_new(NULL), .seen = g_hash_table_new(NULL, NULL)};
    g_hash_table_insert(all->by_labels, series->labels, series);
    return series;
}

static struct series *series_of(struct series_sink *all, const struct event_thread *thread)
{
    const char *name = (thread->process_comm && *thread->process_comm ? thread->process_comm : thread->comm) ?: "";
    const char *cgroup = thread->cgroup ?: "";
    g_string_printf(all->key, "%zu %s%s", strlen(name), name, cgroup);
    struct series *series = g_hash_table_lookup(all->by_process, all->key->str);
    if (series)
        return series;
    series = find_or_add(all, name, cgroup, MOST_SERIES);
    if (!series) {
        all->merged++;
        return find_or_add(all, OTHER_PROCESSES, "", G_MAXUINT);
    }
    if (g_hash_table_size(all->by_process) < MOST_REMEMBERED)
        g_hash_table_insert(all->by_process, g_strdup(all->key->str), series);
    return series;
}

static void hand_over(struct series_sink *all)
{
    if (all->request)
        all->take(all->user, g_steal_pointer(&all->request));
}

/* Each further profile of an interval begins a millisecond later, so that a store cannot take it for a repeat. */
static void begin_profile(struct series_sink *all, struct series *series)
{
    struct event start = all->start;
    start.start.wall_time_ns += series->profile_count++ * NS_PER_MS;
    series->writer = pprof_writer_create(&(struct output_options){.format = FORMAT_PPROF});
    series->writer->file = &series->file;
    series->writer->write(series->writer, &start);
}

static void end_profile(struct series_sink *all, struct series *series, uint64_t time_ns)
{
    series->writer->write(series->writer, &(struct event){.kind = EVENT_SUMMARY, .time_ns = time_ns});
    series->writer->destroy(series->writer);
    series->writer = NULL;
    GString *profile = series->file.buffer;
    if (all->request && all->request->plain_size + push_plain_size(profile) > LARGEST_PLAIN_SIZE)
        hand_over(all);
    if (!all->request)
        all->request = push_request_create();
    push_request_add(all->request, series->labels, profile, series->samples);
    g_string_truncate(profile, 0);
    g_hash_table_remove_all(series->seen);
    series->samples = series->stacks = series->size = 0;
}

static void measure(struct series *series, const struct stack *stack)
{
    if (!g_hash_table_add(series->seen, (void *)stack))
        return;
    series->stacks++;
    series->size += STACK_SIZE;
    for (; stack; stack = stack->caller) {
        const struct frame *frame = stack->frame;
        series->size += FRAME_IN_STACK_SIZE;
        if (g_hash_table_add(series->seen, (void *)frame))
            series->size += FRAME_SIZE + strlen(frame->function) + strlen(frame->file ?: "");
    }
}

/* The thread is left out, since the store would make a series of each label that a sample has. */
static void add_sample(struct series_sink *all, const struct event *event)
{
    struct series *series = series_of(all, &event->thread);
    if (!series->writer)
        begin_profile(all, series);
    series->writer->write(
        series->writer, &(struct event){EVENT_SAMPLE, event->time_ns, .stack = event->stack, .weight = event->weight});
    series->samples++;
    measure(series, event->stack);
    if (series->stacks >= MOST_STACKS || series->size >= LARGEST_PLAIN_SIZE)
        end_profile(all, series, event->time_ns);
}

/* The wall clock is read anew, since it may be set in a run of months. A command line may hold secrets. */
static void begin_interval(struct series_sink *all, const struct event *event)
{
    all->start = (struct event){EVENT_START, event->time_ns,
                                .start = {
                                    .wall_time_ns = clock_read_ns(CLOCK_REALTIME) - (clock_now_ns() - event->time_ns),
                                    .profile = event->start.profile,
                                    .period_ns = event->start.period_ns,
                                }};
}

/* A service may run for months before it gives its summary. */
static void warn_of_gaps(struct series_sink *all, uint64_t time_ns)
{
    if (time_ns < all->next_warning_ns || !(all->lost || all->merged))
        return;
    if (all->lost)
        log_warning("more samples lost, which the pushed profiles lack: %" PRIu64, all->lost);
    if (all->merged)
        log_warning("an interval has over %d series; more samples pushed as the service '" OTHER_PROCESSES
                    "': %" PRIu64,
                    MOST_SERIES, all->merged);
    all->lost = all->merged = 0;
    all->next_warning_ns = time_ns + BETWEEN_WARNINGS_NS;
}

static void end_interval(struct series_sink *all, const struct event *summary)
{
    g_autoptr(GList) list = g_hash_table_get_values(all->by_labels);
    for (const GList *each = list; each; each = each->next) {
        struct series *series = each->data;
        if (series->writer)
            end_profile(all, series, summary->time_ns);
    }
    hand_over(all);
    g_hash_table_remove_all(all->by_process);
    g_hash_table_remove_all(all->by_labels);
    all->lost += summary->summary.lost;
    warn_of_gaps(all, summary->time_ns);
}

static void forget_stacks(void *labels G_GNUC_UNUSED, void *pointer, void *event)
{
    struct series *series = pointer;
    if (series->writer)
        series->writer->write(series->writer, event);
    g_hash_table_remove_all(series->seen);
}

static bool write_event(struct event_sink *sink, const struct event *event, GError **error G_GNUC_UNUSED)
{
    struct series_sink *all = (struct series_sink *)sink;
    if (event->kind == EVENT_START)
        begin_interval(all, event);
    else if (event->kind == EVENT_SAMPLE)
        add_sample(all, event);
    else if (event->kind == EVENT_FORGET_STACKS)
        g_hash_table_foreach(all->by_labels, forget_stacks, (void *)event);
    else if (event->kind == EVENT_SUMMARY)
        end_interval(all, event);
    return true;
}

static void destroy(struct event_sink *sink)
{
    struct series_sink *all = (struct series_sink *)sink;
    warn_of_gaps(all, UINT64_MAX);
    g_clear_pointer(&all->request, push_request_destroy);
    g_hash_table_unref(all->by_process);
    g_hash_table_unref(all->by_labels);
    g_string_free(all->key, TRUE);
    g_free(all);
}

struct event_sink *series_sink_create(const GTree *given_labels, request_taker *take, void *user)
{
    struct series_sink *all = g_new(struct series_sink, 1);
    *all = (struct series_sink){
        .sink = {.write = write_event, .destroy = destroy},
        .given_labels = given_labels,
        .take = take,
        .user = user,
        .by_labels = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, NULL, series_destroy),
        .by_process = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .key = g_string_new(NULL),
    };
    return &all->sink;
}
