#include "service/client.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "service/channel.h"

enum {
    MAX_PACKET = 1 << 30, /* a profile comes in one */
};

struct client {
    struct service *service; /* with the session; or else there is a channel */
    struct session *session;
    struct channel *channel;
    GQueue letters;
    uint64_t last_id;
    GError *failure;
};

/* A packet in the queue. */
struct letter {
    uint64_t request_id; /* 0 for an event */
    GBytes *frame;
};

static void letter_destroy(void *item)
{
    struct letter *letter = item;
    g_bytes_unref(letter->frame);
    g_free(letter);
}

static void enqueue(struct client *client, const struct rpc_packet *packet, GBytes *frame)
{
    struct letter *letter = g_new(struct letter, 1);
    *letter = (struct letter){packet->response ? packet->response->request_id : 0, frame};
    g_queue_push_tail(&client->letters, letter);
}

static const struct rpc_packet *dequeue(struct client *client, GList *link, struct arena *arena)
{
    struct letter *letter = link->data;
    size_t size;
    const void *frame = g_bytes_get_data(letter->frame, &size);
    const struct rpc_packet *packet =
        flat_unpack(&rpc_packet_type, frame, size, arena, client->failure ? NULL : &client->failure);
    letter_destroy(letter);
    g_queue_delete_link(&client->letters, link);
    return packet;
}

static void on_packet(void *user, const struct rpc_packet *packet)
{
    GByteArray *frame = g_byte_array_new();
    flat_pack(&rpc_packet_type, packet, frame);
    enqueue(user, packet, g_byte_array_free_to_bytes(frame));
}

static void on_frame(void *user, const uint8_t *frame, size_t size)
{
    struct client *client = user;
    if (client->failure)
        return;
    auto_arena arena = {0};
    const struct rpc_packet *packet = flat_unpack(&rpc_packet_type, frame, size, &arena, &client->failure);
    if (packet && packet->response && !packet->response->request_id)
        status_check(packet->response->status, &client->failure);
    else if (packet)
        enqueue(client, packet, g_bytes_new(frame, size));
}

static void on_close(void *user, const GError *why)
{
    struct client *client = user;
    if (!client->failure)
        error_set(&client->failure, STATUS_UNAVAILABLE, "the connection to the service is lost: %s",
                  why ? why->message : "the service closed it");
}

struct client *client_open(struct service *service)
{
    struct client *client = g_new0(struct client, 1);
    client->service = service;
    client->session = service_open_session(service, on_packet, client);
    return client;
}

struct client *client_connect(const char *path, GError **error)
{
    struct sockaddr_un address;
    if (!channel_address(path, &address, error))
        return NULL;
    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        error_set_errno(error, "cannot connect to %s, where snag serve should listen as the same user", path);
        return NULL;
    }
    struct client *client = g_new0(struct client, 1);
    struct channel_setup setup = {.max_frame = MAX_PACKET, .on_frame = on_frame, .on_close = on_close, .user = client};
    client->channel = channel_create(g_steal_fd(&fd), &setup);
    return client;
}

void client_destroy(struct client *client)
{
    if (client->channel)
        channel_destroy(client->channel);
    else
        service_close_session(client->service, client->session);
    g_queue_clear_full(&client->letters, letter_destroy);
    g_clear_error(&client->failure);
    g_free(client);
}

uint64_t client_send(struct client *client, struct rpc_call call)
{
    struct rpc_request request = {.request_id = ++client->last_id, .call = call};
    if (client->channel)
        channel_send(client->channel, &rpc_request_type, &request);
    else
        service_handle(client->service, client->session, &request);
    return request.request_id;
}

static int answers(const void *letter, const void *request_id)
{
    return ((const struct letter *)letter)->request_id != *(const uint64_t *)request_id;
}

/* The schema names each reply after its call. */
static uint8_t reply_kind(uint8_t call_kind)
{
    g_autofree char *name = g_strconcat(flat_member_type(&rpc_call_type, call_kind)->name, "Reply", NULL);
    for (size_t i = 0; i < rpc_reply_type.field_count; i++) {
        if (!strcmp(rpc_reply_type.fields[i].type->name, name))
            return rpc_reply_type.fields[i].id;
    }
    return RPC_REPLY_NONE;
}

const struct rpc_reply *client_call(struct client *client, struct rpc_call call, struct arena *arena, GError **error)
{
    uint64_t id = client_send(client, call);
    GList *link;
    while (!(link = g_queue_find_custom(&client->letters, &id, answers)) && !client->failure)
        g_main_context_iteration(NULL, TRUE);
    const struct rpc_packet *packet = link ? dequeue(client, link, arena) : NULL;
    if (!packet) {
        client_check(client, error);
        return NULL;
    }
    if (!status_check(packet->response->status, error))
        return NULL;
    uint8_t expected = reply_kind(call.kind);
    if (expected && packet->response->reply.kind != expected) {
        error_set(error, STATUS_INTERNAL, "the service sent the reply to another request");
        return NULL;
    }
    return &packet->response->reply;
}

bool client_run(struct client *client, struct rpc_call call, GError **error)
{
    auto_arena arena = {0};
    return client_call(client, call, &arena, error);
}

const struct rpc_packet *client_take(struct client *client, struct arena *arena)
{
    return client->letters.head ? dequeue(client, client->letters.head, arena) : NULL;
}

bool client_check(const struct client *client, GError **error)
{
    return !client->failure || fail(error, client->failure->code, "%s", client->failure->message);
}

bool status_check(const struct rpc_status *status, GError **error)
{
    return !status || fail(error, status->code, "%s", status->message ?: "the service gave no reason");
}

const struct rpc_invocation *client_find_thread(struct client *client, pid_t tid, struct arena *arena, GError **error)
{
    struct rpc_list_invocations request = {.tid = tid};
    const struct rpc_reply *reply =
        client_call(client, (struct rpc_call){RPC_CALL_LIST_INVOCATIONS, {&request}}, arena, error);
    if (!reply)
        return NULL;
    const struct rpc_list_invocations_reply *list = reply->list_invocations_reply;
    for (size_t i = 0; i < list->invocations_count; i++) {
        if (list->invocations[i].tid == tid)
            return &list->invocations[i];
    }
    error_set(error, STATUS_NOT_FOUND, "the target has no thread %d", tid);
    return NULL;
}

bool client_resume(struct client *client, uint64_t invocation_id, GError **error)
{
    struct rpc_resume_invocations resume = {.invocation_ids = &invocation_id, .invocation_ids_count = 1, .fully = true};
    return client_run(client, (struct rpc_call){RPC_CALL_RESUME_INVOCATIONS, {&resume}}, error);
}

char *client_describe_missed_stops(const struct rpc_stops_missed *missed)
{
    return g_strdup_printf("missed %" PRIu64 " stop%s: a thread that could not be stopped ran on", missed->count,
                           missed->count == 1 ? "" : "s");
}

bool client_is_remote(const struct client *client)
{
    return !client->service;
}
