#include "cli/endings.h"

#include <glib-unix.h>

#include "base/clock.h"

static gboolean set_flag(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

static gboolean time_out(void *user)
{
    struct endings *endings = user;
    endings->timed_out = true;
    return set_flag(endings->ended);
}

/* nohup ignores it, and means it. */
static bool ignores_hangup(void)
{
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void endings_init(struct endings *endings, bool *interrupted, bool *ended)
{
    *endings = (struct endings){.ended = ended,
                                .signals = {
                                    g_unix_signal_add(SIGINT, set_flag, interrupted),
                                    g_unix_signal_add(SIGTERM, set_flag, ended),
                                    ignores_hangup() ? 0 : g_unix_signal_add(SIGHUP, set_flag, ended),
                                }};
}

void endings_limit_time(struct endings *endings, uint64_t duration_ns)
{
    if (duration_ns)
        endings->timer = g_timeout_add(CLAMP(duration_ns / NS_PER_MS, 1, G_MAXUINT), time_out, endings);
}

void endings_deinit(struct endings *endings)
{
    g_clear_handle_id(&endings->timer, g_source_remove);
    for (size_t i = 0; i < G_N_ELEMENTS(endings->signals); i++)
        g_clear_handle_id(&endings->signals[i], g_source_remove);
}
