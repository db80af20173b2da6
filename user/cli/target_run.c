#include "cli/target_run.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    PROGRESS_MS = 500
};
#define PATIENCE_FOR_PROBES_NS NS_PER_SECOND

static gboolean show_progress(void *engine)
{
    const struct summary_event *summary = engine_summary(engine);
    log_progress("%" G_GUINT64_FORMAT " samples, %" G_GUINT64_FORMAT " lost; Ctrl-C ends", summary->events,
                 summary->lost);
    return G_SOURCE_CONTINUE;
}

/* A misspelt name cannot be told from one in a library that is still to come, so the user hears of it early. */
static bool say_what_is_pending(struct engine *engine)
{
    g_autoptr(GError) absence = NULL;
    engine_catch_up(engine);
    if (!engine_check_resolved(engine, &absence))
        log_note("still waiting for a probe's code to be loaded; so far, %s", absence->message);
    return absence;
}

static bool has_ended(const struct target *target, struct engine *engine)
{
    int status;
    return engine_is_done(engine) ||
           (target->command && !target->follow && launcher_status(engine_launcher(engine), false, &status));
}

static void run_until_end(const struct target *target, struct engine *engine, bool shows_progress, const bool *is_over)
{
    unsigned progress = shows_progress ? g_timeout_add(PROGRESS_MS, show_progress, engine) : 0;
    uint64_t look_ns = clock_now_ns() + PATIENCE_FOR_PROBES_NS;
    bool is_waiting = false;
    while (!*is_over && !has_ended(target, engine)) {
        if (clock_now_ns() >= look_ns) {
            look_ns = UINT64_MAX;
            is_waiting = say_what_is_pending(engine);
        }
        g_main_context_iteration(NULL, TRUE);
        if (is_waiting && engine_check_resolved(engine, NULL)) {
            is_waiting = false;
            log_note("the wait is over: every probe has matched");
        }
    }
    g_clear_handle_id(&progress, g_source_remove);
}

static char *own_command_line(void)
{
    g_autofree char *words = NULL;
    size_t size = 0;
    g_file_get_contents("/proc/self/cmdline", &words, &size, NULL);
    GString *line = g_string_new("snag");
    for (size_t at = 0; words && at < size; at += strlen(words + at) + 1) {
        if (at)
            g_string_append_printf(line, " %s", words + at);
    }
    return g_string_free(line, FALSE);
}

static const struct summary_event *summary_so_far(void *engine)
{
    return engine_summary(engine);
}

static bool write_start(struct engine *engine, struct event_sink *sink, struct start_event start, GError **error)
{
    g_autofree char *command_line = own_command_line();
    start.command_line = command_line;
    start.summary_so_far = summary_so_far;
    start.source = engine;
    start.wall_time_ns = g_get_real_time() * NS_PER_US;
    return sink->write(sink, &(struct event){.kind = EVENT_START, .time_ns = clock_now_ns(), .start = start}, error);
}

static bool write_summary(struct engine *engine, struct event_sink *sink, GError **error)
{
    struct event event = {.kind = EVENT_SUMMARY, .time_ns = clock_now_ns(), .summary = *engine_summary(engine)};
    return sink->write(sink, &event, error);
}

/* Once the output has failed there is nothing left to observe, but a launched command is still owed its time limit. */
static void outlast_command(struct engine *engine, const bool *is_over)
{
    int status;
    while (!*is_over && !launcher_status(engine_launcher(engine), false, &status))
        g_main_context_iteration(NULL, TRUE);
}

static int observe(const struct target *target, struct engine *engine, struct event_sink *sink, bool shows_progress,
                   struct endings *endings, const bool *is_over, GError **error)
{
    engine_set_sink(engine, sink);
    if (!engine_start(engine, error))
        return EXIT_FAILURE;
    uint64_t observed_ns = engine_observed_ns(engine);
    if (target->duration_ns)
        endings_limit_time(endings, MAX(target->duration_ns, observed_ns + 1) - observed_ns);
    size_t count = registry_context_count(engine_registry(engine));
    if (!target->command)
        log_note("attached to %zu %s", count, count == 1 ? "process" : "processes");
    run_until_end(target, engine, shows_progress, is_over);

    bool is_complete = engine_finish(engine, error);
    if (!is_complete && target->command && target->duration_ns)
        outlast_command(engine, is_over);
    int status = EXIT_SUCCESS;
    if (!(endings_have_timed_out(endings) && launcher_terminate(engine_launcher(engine))))
        launcher_status(engine_launcher(engine), false, &status);
    is_complete = is_complete && write_summary(engine, sink, error);
    engine_set_sink(engine, NULL);
    return is_complete && engine_check_resolved(engine, error) ? status : EXIT_FAILURE;
}

int target_run(const struct target *target, struct engine *engine, struct event_sink *sink, struct start_event start,
               GError **error)
{
    /* The handlers stay to the end, so that a second Ctrl-C cannot cut the output short while it is being read. */
    static bool is_over;
    static struct endings *endings;
    endings = endings_create(&is_over, &is_over);
    start.planned_ns = target->duration_ns;
    if (!write_start(engine, sink, start, error))
        return EXIT_FAILURE;
    endings_set_actions(endings, engine_ending_actions(engine));
    bool shows_progress = start.profile != PROFILE_NONE && !target->command && !target->hides_progress;
    int status = observe(target, engine, sink, shows_progress, endings, &is_over, error);
    endings_set_actions(endings, (struct ending_actions){0});
    return status;
}
