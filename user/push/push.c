#include "push/push.h"

#include "output/intervals.h"
#include "push/labels.h"
#include "push/sender.h"
#include "push/series.h"

enum {
    DEFAULT_QUEUE_SIZE = 32 << 20
};

struct push {
    struct push_address *address;
    struct push_config *config;
    GTree *labels;
    struct push_client *client;
    struct push_sender *sender;
};

static bool parse_options(struct push *push, const struct push_options *options, GError **error)
{
    push->address = push_address_parse(options->url, error);
    if (!push->address) {
        g_prefix_error(error, "--push: ");
        return false;
    }
    for (size_t i = 0; options->labels && i < options->labels->len; i++) {
        if (!labels_add_given(push->labels, options->labels->pdata[i], error)) {
            g_prefix_error(error, "--label: ");
            return false;
        }
    }
    push->config = push_config_load(options->config_path, error);
    return push->config;
}

struct push *push_create(const struct push_options *options, GError **error)
{
    auto_ptr(push) push = g_new0(struct push, 1);
    push->labels = labels_create();
    if (!parse_options(push, options, error))
        return NULL;
    push->client = push_client_create(push->address, push->config, error);
    if (!push->client)
        return NULL;
    push->sender = push_sender_create(push->client, push->address->base, options->queue_size ?: DEFAULT_QUEUE_SIZE);
    return g_steal_pointer(&push);
}

void push_destroy(struct push *push)
{
    g_clear_pointer(&push->sender, push_sender_destroy);
    g_clear_pointer(&push->client, push_client_destroy);
    g_clear_pointer(&push->config, push_config_destroy);
    g_clear_pointer(&push->address, push_address_destroy);
    g_tree_unref(push->labels);
    g_free(push);
}

static void enqueue(void *sender, struct push_request *request)
{
    push_sender_add(sender, request);
}

struct event_sink *push_open_sink(struct push *push, uint64_t period_ns)
{
    return intervals_create(period_ns, series_sink_create(push->labels, enqueue, push->sender));
}

bool push_finish(struct push *push, GError **error)
{
    return push_sender_finish(push->sender, error);
}
