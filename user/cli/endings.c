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

void endings_init(struct endings *endings, uint64_t duration_ns, bool *interrupted, bool *ended)
{
    unsigned milliseconds = CLAMP(duration_ns / NS_PER_MS, 1, G_MAXUINT);
    *endings = (struct endings){.ended = ended,
                                .sources = {
                                    g_unix_signal_add(SIGINT, set_flag, interrupted),
                                    g_unix_signal_add(SIGTERM, set_flag, ended),
                                    ignores_hangup() ? 0 : g_unix_signal_add(SIGHUP, set_flag, ended),
                                    duration_ns ? g_timeout_add(milliseconds, time_out, endings) : 0,
                                }};
}

void endings_deinit(struct endings *endings)
{
    for (size_t i = 0; i < G_N_ELEMENTS(endings->sources); i++)
        g_clear_handle_id(&endings->sources[i], g_source_remove);
}
