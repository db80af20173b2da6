#include "cli/target.h"

#include <glib-unix.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    PROGRESS_MS = 500,
    WAITING_NOTICE_MS = 1000,
};

void target_deinit(struct target *target)
{
    g_clear_pointer(&target->pids, g_array_unref);
    g_clear_pointer(&target->tids, g_array_unref);
    g_clear_pointer(&target->cgroups, g_ptr_array_unref);
}

bool target_is_given(const struct target *target, const struct operands *operands)
{
    return target->pids || target->tids || target->cgroups || target->all || operands->command;
}

bool target_check(struct target *target, const struct operands *operands, GError **error)
{
    target->command = operands->command;
    if (!target_is_given(target, operands))
        return fail(error, STATUS_USAGE, "no target; give -p PID, -t TID, --cgroup PATH, -a or -- COMMAND");
    if (target->all && (target->pids || target->tids || target->cgroups))
        return fail(error, STATUS_USAGE, "-a covers every process; leave out -p, -t and --cgroup");
    if (target->command && (target->pids || target->tids))
        return fail(error, STATUS_USAGE, "give either a command to launch or -p and -t, not both");
    if (target->user && !target->command)
        return fail(error, STATUS_USAGE, "--user is for a command that snag launches; give one after --");
    return true;
}

static bool add_ids(struct engine *engine, const GArray *ids, bool (*add)(struct engine *, pid_t, GError **),
                    GError **error)
{
    for (size_t i = 0; ids && i < ids->len; i++) {
        g_autoptr(GError) refusal = NULL;
        if (!add(engine, g_array_index(ids, pid_t, i), &refusal) && refusal->code != STATUS_ALREADY_EXISTS) {
            g_propagate_error(error, g_steal_pointer(&refusal));
            return false;
        }
    }
    return true;
}

struct engine *target_open(const struct target *target, struct engine_options options, GError **error)
{
    options.follow |= target->follow;
    options.wide |= target->all || target->cgroups;
    auto_ptr(engine) engine = engine_create(&options, error);
    struct launch_request launch = {
        .argv = target->command, .user = target->user, .stdio = target->stdio, .own_session = target->own_session};
    if (!engine || (target->command && !engine_launch(engine, &launch, error)) ||
        !add_ids(engine, target->pids, engine_add_process, error) ||
        !add_ids(engine, target->tids, engine_add_thread, error) || (target->all && !engine_add_all(engine, error)))
        return NULL;
    for (size_t i = 0; target->cgroups && i < target->cgroups->len; i++) {
        if (!engine_add_cgroup(engine, target->cgroups->pdata[i], error))
            return NULL;
    }
    return g_steal_pointer(&engine);
}

static gboolean set_flag(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

static gboolean show_progress(void *engine)
{
    const struct summary_event *summary = engine_summary(engine);
    log_progress("%" G_GUINT64_FORMAT " samples, %" G_GUINT64_FORMAT " lost; Ctrl-C ends", summary->events,
                 summary->lost);
    return G_SOURCE_CONTINUE;
}

/* A misspelt name cannot be told from one in a library that is still to come, so the user hears of it early. */
static void say_what_is_pending(struct engine *engine)
{
    g_autoptr(GError) absence = NULL;
    if (!engine_check_resolved(engine, &absence))
        log_note("still waiting; so far, %s", absence->message);
}

static bool has_ended(const struct target *target, struct engine *engine)
{
    int status;
    return engine_is_done(engine) ||
           (target->command && !target->follow && engine_launch_status(engine, false, &status));
}

/* Returns whether it was the duration that ended the run. */
static bool run_until_end(const struct target *target, struct engine *engine, bool shows_progress,
                          const bool *signalled)
{
    bool timed_out = false, is_time_to_say = false, has_said = false;
    unsigned sources[] = {
        target->duration_ns ? g_timeout_add(MIN(target->duration_ns / NS_PER_MS, G_MAXUINT), set_flag, &timed_out) : 0,
        shows_progress ? g_timeout_add(PROGRESS_MS, show_progress, engine) : 0,
        g_timeout_add(WAITING_NOTICE_MS, set_flag, &is_time_to_say),
    };
    while (!*signalled && !timed_out && !has_ended(target, engine)) {
        if (is_time_to_say && !has_said)
            say_what_is_pending(engine);
        has_said = is_time_to_say;
        g_main_context_iteration(NULL, TRUE);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        g_clear_handle_id(&sources[i], g_source_remove);
    return timed_out;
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

static bool write_start(struct event_sink *sink, struct start_event start, GError **error)
{
    g_autofree char *command_line = own_command_line();
    start.command_line = command_line;
    start.wall_time_ns = g_get_real_time() * NS_PER_US;
    return sink->write(sink, &(struct event){.kind = EVENT_START, .time_ns = clock_now_ns(), .start = start}, error);
}

static bool write_summary(struct engine *engine, struct event_sink *sink, GError **error)
{
    struct event event = {.kind = EVENT_SUMMARY, .time_ns = clock_now_ns(), .summary = *engine_summary(engine)};
    return sink->write(sink, &event, error);
}

int target_run(const struct target *target, struct engine *engine, struct event_sink *sink, struct start_event start,
               GError **error)
{
    /* The handlers stay to the end, so that a second Ctrl-C cannot cut the output short. */
    static bool signalled;
    g_unix_signal_add(SIGINT, set_flag, &signalled);
    g_unix_signal_add(SIGTERM, set_flag, &signalled);
    if (!write_start(sink, start, error))
        return EXIT_FAILURE;
    engine_set_sink(engine, sink);
    if (!engine_start(engine, error))
        return EXIT_FAILURE;
    size_t count = registry_context_count(engine_registry(engine));
    if (!target->command)
        log_note("attached to %zu %s", count, count == 1 ? "process" : "processes");

    bool timed_out = run_until_end(target, engine, start.profile != PROFILE_NONE && !target->command, &signalled);
    bool is_complete = engine_finish(engine, error) && write_summary(engine, sink, error);
    engine_set_sink(engine, NULL);
    int status = EXIT_SUCCESS;
    if (!engine_launch_status(engine, false, &status) && timed_out)
        engine_end_launched(engine, SIGTERM);
    return is_complete && engine_check_resolved(engine, error) ? status : EXIT_FAILURE;
}
