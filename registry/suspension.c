#include "registry/suspension.h"

static struct suspension *item_at(const struct suspensions *suspensions, guint index)
{
    return &g_array_index(suspensions->items, struct suspension, index);
}

void suspensions_init(struct suspensions *suspensions, struct invocation *invocation)
{
    *suspensions = (struct suspensions){invocation, g_array_new(false, false, sizeof(struct suspension))};
}

void suspensions_deinit(struct suspensions *suspensions)
{
    suspensions->invocation->suspension_depth = 0;
    g_clear_pointer(&suspensions->items, g_array_unref);
}

void suspensions_add(struct suspensions *suspensions, const struct session *owner, void *waiter)
{
    struct suspension suspension = {owner, waiter};
    g_array_append_val(suspensions->items, suspension);
    suspensions->invocation->suspension_depth = suspensions->items->len;
}

static bool find_latest(const struct suspensions *suspensions, const struct session *session, guint *index)
{
    for (guint i = suspensions->items->len; i-- > 0;) {
        if (item_at(suspensions, i)->owner == session) {
            *index = i;
            return true;
        }
    }
    return false;
}

void *suspensions_resume(struct suspensions *suspensions, const struct session *session)
{
    if (suspensions->items->len == 0)
        return NULL;
    guint index = suspensions->items->len - 1;
    find_latest(suspensions, session, &index);
    void *waiter = item_at(suspensions, index)->waiter;
    g_array_remove_index(suspensions->items, index);
    suspensions->invocation->suspension_depth = suspensions->items->len;
    return waiter;
}

bool suspensions_include(const struct suspensions *suspensions, const struct session *session)
{
    guint index;
    return find_latest(suspensions, session, &index);
}

void *suspensions_complete_one(struct suspensions *suspensions)
{
    for (guint i = 0; i < suspensions->items->len; i++)
        if (item_at(suspensions, i)->waiter)
            return g_steal_pointer(&item_at(suspensions, i)->waiter);
    return NULL;
}
