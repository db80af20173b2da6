#include "track/announcer.h"

struct subscription {
    subscriber *hear;
    void *user;
};

struct announcer {
    GArray *subscriptions;
};

struct announcer *announcer_create(void)
{
    struct announcer *announcer = g_new(struct announcer, 1);
    announcer->subscriptions = g_array_new(false, false, sizeof(struct subscription));
    return announcer;
}

void announcer_destroy(struct announcer *announcer)
{
    g_array_unref(announcer->subscriptions);
    g_free(announcer);
}

void announcer_subscribe(struct announcer *announcer, subscriber *hear, void *user)
{
    g_array_append_vals(announcer->subscriptions, &(struct subscription){hear, user}, 1);
}

void announce(const struct announcer *announcer, struct announcement news)
{
    if (news.context)
        news.pid = news.context->pid;
    for (size_t i = 0, count = announcer->subscriptions->len; i < count; i++) {
        size_t index = news.kind == PROCESS_PROGRAM_ENDING ? count - 1 - i : i;
        const struct subscription *next = &g_array_index(announcer->subscriptions, struct subscription, index);
        next->hear(next->user, &news);
    }
}
