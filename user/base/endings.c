#include "base/endings.h"

#include <glib-unix.h>

#include "base/clock.h"
#include "base/patience.h"

enum {
    AFTER_TIME_LIMIT_MS = 200
};

struct endings {
    bool *interrupted, *ended;
    GMainContext *context; /* owns the sources of the signals and the timers */
    GThread *thread;
    GSource *news; /* on the main context */
    _Atomic bool was_interrupted, has_ended, has_timed_out, is_leaving;
    GMutex lock; /* of the actions */
    struct ending_actions actions;
};

static gboolean deliver_news(GSource *source, GSourceFunc callback G_GNUC_UNUSED, void *user)
{
    struct endings *endings = user;
    g_source_set_ready_time(source, -1);
    *endings->interrupted |= __atomic_exchange_n((bool *)&endings->was_interrupted, false, __ATOMIC_SEQ_CST);
    *endings->ended |= endings->has_ended;
    return G_SOURCE_CONTINUE;
}

static void end(struct endings *endings, enum patience patience)
{
    patience_lower(patience);
    g_mutex_lock(&endings->lock);
    if (endings->actions.at_end)
        endings->actions.at_end(endings->actions.user);
    g_mutex_unlock(&endings->lock);
    endings->has_ended = true;
    g_source_set_ready_time(endings->news, 0);
}

static gboolean on_termination(void *endings)
{
    end(endings, PATIENCE_SHORT);
    return G_SOURCE_CONTINUE;
}

static gboolean on_interrupt(void *user)
{
    struct endings *endings = user;
    if (endings->interrupted == endings->ended) {
        end(endings, endings->has_ended ? PATIENCE_SHORT : PATIENCE_ENDING);
    } else {
        endings->was_interrupted = true;
        g_source_set_ready_time(endings->news, 0);
    }
    return G_SOURCE_CONTINUE;
}

static void add_source(struct endings *endings, GSource *source, GSourceFunc callback)
{
    g_source_set_callback(source, callback, endings, NULL);
    g_source_attach(source, endings->context);
    g_source_unref(source);
}

static gboolean after_time_limit(void *user)
{
    struct endings *endings = user;
    LOCK_SCOPE(&endings->lock);
    if (endings->actions.after_time_limit)
        endings->actions.after_time_limit(endings->actions.user);
    return G_SOURCE_REMOVE;
}

/* After a signal, the time limit has no say any more. */
static gboolean on_time_limit(void *user)
{
    struct endings *endings = user;
    if (endings->has_ended)
        return G_SOURCE_REMOVE;
    endings->has_timed_out = true;
    end(endings, PATIENCE_ENDING);
    add_source(endings, g_timeout_source_new(AFTER_TIME_LIMIT_MS), after_time_limit);
    return G_SOURCE_REMOVE;
}

static void *run(void *user)
{
    struct endings *endings = user;
    while (!endings->is_leaving)
        g_main_context_iteration(endings->context, TRUE);
    return NULL;
}

/* nohup ignores it, and means it. */
static bool ignores_hangup(void)
{
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

struct endings *endings_create(bool *interrupted, bool *ended)
{
    static GSourceFuncs news = {.dispatch = deliver_news};
    struct endings *endings = g_new(struct endings, 1);
    *endings = (struct endings){
        .interrupted = interrupted,
        .ended = ended,
        .context = g_main_context_new(),
        .news = g_source_new(&news, sizeof(GSource)),
    };
    g_mutex_init(&endings->lock);
    g_source_set_callback(endings->news, NULL, endings, NULL);
    g_source_attach(endings->news, NULL);
    add_source(endings, g_unix_signal_source_new(SIGINT), on_interrupt);
    add_source(endings, g_unix_signal_source_new(SIGTERM), on_termination);
    if (!ignores_hangup())
        add_source(endings, g_unix_signal_source_new(SIGHUP), on_termination);
    endings->thread = g_thread_new("snag-endings", run, endings);
    return endings;
}

void endings_destroy(struct endings *endings)
{
    endings->is_leaving = true;
    g_main_context_wakeup(endings->context);
    g_thread_join(endings->thread);
    g_main_context_unref(endings->context);
    g_source_destroy(endings->news);
    g_source_unref(endings->news);
    g_mutex_clear(&endings->lock);
    g_free(endings);
}

void endings_limit_time(struct endings *endings, uint64_t duration_ns)
{
    if (duration_ns)
        add_source(endings, g_timeout_source_new(CLAMP(duration_ns / NS_PER_MS, 1, G_MAXUINT)), on_time_limit);
}

bool endings_have_timed_out(const struct endings *endings)
{
    return endings->has_timed_out;
}

void endings_set_actions(struct endings *endings, struct ending_actions actions)
{
    LOCK_SCOPE(&endings->lock);
    endings->actions = actions;
}
