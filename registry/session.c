#include "registry/session.h"

void session_set_init(struct session_set *set)
{
    *set = (struct session_set){.sessions = g_ptr_array_new_with_free_func(g_free)};
}

void session_set_deinit(struct session_set *set)
{
    g_clear_pointer(&set->sessions, g_ptr_array_unref);
}

struct session *session_set_open(struct session_set *set, uint64_t id, void *client)
{
    struct session *session = g_new(struct session, 1);
    *session = (struct session){.id = id, .client = client};
    g_ptr_array_add(set->sessions, session);
    set->had_any = true;
    return session;
}

void session_set_close(struct session_set *set, struct session *session)
{
    g_ptr_array_remove(set->sessions, session);
}

enum readiness session_set_readiness(const struct session_set *set)
{
    if (set->sessions->len == 0)
        return set->had_any ? READINESS_ABORTED : READINESS_WAITING;
    for (guint i = 0; i < set->sessions->len; i++)
        if (!((const struct session *)set->sessions->pdata[i])->is_ready)
            return READINESS_WAITING;
    return READINESS_READY;
}
