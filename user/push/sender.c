#include "push/sender.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"

/* In GLib's microseconds. */
#define FIRST_DELAY (250 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_DELAY (30 * G_TIME_SPAN_SECOND)
#define PATIENCE_AT_END (3 * G_TIME_SPAN_SECOND)
#define PATIENCE_FOR_ANSWER (10 * G_TIME_SPAN_SECOND)
#define LONGEST_END (20 * G_TIME_SPAN_SECOND)
#define BETWEEN_WARNINGS G_TIME_SPAN_MINUTE

enum {
    SETBACKS_BEFORE_YIELDING = 3
};

struct push_sender {
    struct push_client *client;
    const char *name;
    size_t queue_size;
    GThread *thread;

    GMutex lock; /* of all below */
    GCond changed;
    GQueue queue;        /* struct push_request, without the one that is being sent */
    size_t queued_bytes; /* of those */
    struct push_count waiting, accepted, overflowed, refused, unanswered;
    int64_t delay, next_try, last_progress;
    int64_t next_failure_warning, next_overflow_warning, next_refusal_warning;
    char *reason; /* of the last failure */
    bool is_ending, is_stopped, awaits_answer;
    bool has_warned_of_failure;
};

static void count_in(struct push_count *sum, const struct push_request *request)
{
    sum->profiles += request->count.profiles;
    sum->samples += request->count.samples;
}

static void settle(struct push_sender *sender, struct push_request *request, struct push_count *fate)
{
    count_in(fate, request);
    sender->waiting.profiles -= request->count.profiles;
    sender->waiting.samples -= request->count.samples;
    push_request_destroy(request);
}

static bool is_due(int64_t *next_warning)
{
    int64_t now = g_get_monotonic_time();
    if (now < *next_warning)
        return false;
    *next_warning = now + BETWEEN_WARNINGS;
    return true;
}

static struct push_request *take_oldest(struct push_sender *sender)
{
    struct push_request *request = g_queue_pop_head(&sender->queue);
    sender->queued_bytes -= request->body->allocated_len;
    return request;
}

static void enqueue(struct push_sender *sender, struct push_request *request, bool is_first)
{
    g_queue_push_nth(&sender->queue, request, is_first ? 0 : -1);
    sender->queued_bytes += request->body->allocated_len;
    while (sender->queued_bytes > sender->queue_size && sender->queue.length > 1) {
        settle(sender, take_oldest(sender), &sender->overflowed);
        if (is_due(&sender->next_overflow_warning))
            log_warning("the queue for %s is full, so the oldest profiles are dropped: %" PRIu64 " so far",
                        sender->name, sender->overflowed.profiles);
    }
}

/* The delay is spread, so that a fleet does not come back all at once. */
static void back_off(struct push_sender *sender, uint64_t asked_ns)
{
    sender->delay = sender->is_ending ? FIRST_DELAY : CLAMP(2 * sender->delay, FIRST_DELAY, LONGEST_DELAY);
    int64_t spread = sender->delay * g_random_double_range(0.5, 1);
    sender->next_try = g_get_monotonic_time() + MAX(spread, (int64_t)(asked_ns / NS_PER_US));
}

static void try_again_later(struct push_sender *sender, struct push_request *request, const struct push_answer *answer)
{
    if (answer->outcome == PUSH_UNANSWERED && !request->was_unanswered && !sender->is_stopped) {
        request->was_unanswered = true;
        count_in(&sender->unanswered, request);
    }
    /* One request that the store will never take must not hold up the others. */
    bool yields = answer->outcome == PUSH_DEFERRED && ++request->setbacks >= SETBACKS_BEFORE_YIELDING;
    enqueue(sender, request, !yields);
    back_off(sender, answer->wait_ns);
    if (sender->is_ending || !is_due(&sender->next_failure_warning))
        return;
    sender->has_warned_of_failure = true;
    log_warning("cannot push to %s (%s); profiles that wait for another try: %" PRIu64, sender->name, answer->reason,
                sender->waiting.profiles);
}

static void take_answer(struct push_sender *sender, struct push_request *request, struct push_answer answer)
{
    if (answer.reason) {
        g_free(sender->reason);
        sender->reason = answer.reason;
    }
    if (answer.outcome != PUSH_ACCEPTED && answer.outcome != PUSH_REFUSED) {
        try_again_later(sender, request, &answer);
        return;
    }
    sender->delay = 0;
    sender->last_progress = g_get_monotonic_time();
    settle(sender, request, answer.outcome == PUSH_ACCEPTED ? &sender->accepted : &sender->refused);
    if (answer.outcome == PUSH_REFUSED && is_due(&sender->next_refusal_warning))
        log_warning("%s has refused a request (%s); profiles dropped for that so far: %" PRIu64, sender->name,
                    answer.reason, sender->refused.profiles);
    if (answer.outcome == PUSH_ACCEPTED && sender->has_warned_of_failure) {
        sender->has_warned_of_failure = false;
        log_note("%s takes profiles again", sender->name);
    }
}

static void send_oldest(struct push_sender *sender)
{
    struct push_request *request = take_oldest(sender);
    sender->awaits_answer = true;
    g_mutex_unlock(&sender->lock);
    struct push_answer answer = push_client_call(sender->client, request->body);
    g_mutex_lock(&sender->lock);
    sender->awaits_answer = false;
    take_answer(sender, request, answer);
    g_cond_broadcast(&sender->changed);
}

static void *run(void *user)
{
    struct push_sender *sender = user;
    LOCK_SCOPE(&sender->lock);
    while (!sender->is_stopped) {
        if (!sender->queue.length)
            g_cond_wait(&sender->changed, &sender->lock);
        else if (g_get_monotonic_time() < sender->next_try)
            g_cond_wait_until(&sender->changed, &sender->lock, sender->next_try);
        else
            send_oldest(sender);
    }
    return NULL;
}

struct push_sender *push_sender_create(struct push_client *client, const char *name, size_t queue_size)
{
    struct push_sender *sender = g_new(struct push_sender, 1);
    *sender = (struct push_sender){.client = client, .name = name, .queue_size = queue_size};
    g_mutex_init(&sender->lock);
    g_cond_init(&sender->changed);
    return sender;
}

/* The thread, and with it libcurl's descriptors, come only now, when a launched command can no longer inherit them. */
void push_sender_add(struct push_sender *sender, struct push_request *request)
{
    LOCK_SCOPE(&sender->lock);
    if (!sender->thread)
        sender->thread = g_thread_new("snag-push", run, sender);
    count_in(&sender->waiting, request);
    enqueue(sender, request, false);
    g_cond_broadcast(&sender->changed);
}

static void drain(struct push_sender *sender)
{
    LOCK_SCOPE(&sender->lock);
    int64_t began = g_get_monotonic_time();
    sender->is_ending = true;
    sender->next_try = sender->last_progress = began;
    g_cond_broadcast(&sender->changed);
    while (sender->waiting.profiles) {
        int64_t patience = sender->awaits_answer ? PATIENCE_FOR_ANSWER : PATIENCE_AT_END;
        int64_t deadline = MIN(sender->last_progress + patience, began + LONGEST_END);
        if (g_get_monotonic_time() >= deadline)
            break;
        g_cond_wait_until(&sender->changed, &sender->lock, deadline);
    }
}

static void stop(struct push_sender *sender)
{
    g_mutex_lock(&sender->lock);
    sender->is_stopped = true;
    g_cond_broadcast(&sender->changed);
    g_mutex_unlock(&sender->lock);
    push_client_abort(sender->client);
    if (sender->thread)
        g_thread_join(g_steal_pointer(&sender->thread));
}

static void warn_of(struct push_count count, const char *what)
{
    if (count.profiles)
        log_warning("profiles %s: %" PRIu64 ", with %" PRIu64 " samples", what, count.profiles, count.samples);
}

bool push_sender_finish(struct push_sender *sender, GError **error)
{
    drain(sender);
    stop(sender);
    warn_of(sender->unanswered, "sent again for want of an answer, which the store may have twice");
    warn_of(sender->overflowed, "dropped from a full queue");
    warn_of(sender->refused, "dropped because the store refused them");
    warn_of(sender->waiting, "dropped because the run ended");
    log_note("profiles pushed to %s: %" PRIu64 ", with %" PRIu64 " samples", sender->name, sender->accepted.profiles,
             sender->accepted.samples);
    if (sender->waiting.profiles || (sender->refused.profiles && !sender->accepted.profiles))
        return fail(error, STATUS_UNAVAILABLE, "cannot push to %s: %s", sender->name,
                    sender->reason ?: "it is too slow");
    return true;
}

void push_sender_destroy(struct push_sender *sender)
{
    stop(sender);
    g_queue_clear_full(&sender->queue, (GDestroyNotify)push_request_destroy);
    g_mutex_clear(&sender->lock);
    g_cond_clear(&sender->changed);
    g_free(sender->reason);
    g_free(sender);
}
