#include "service/socket.h"

#include <glib-unix.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/log.h"
#include "service/channel.h"

enum {
    MAX_CLIENTS = 64,
    PAUSE_BACKLOG = 256 << 10,
    MAX_BACKLOG = 8 << 20,
    ACCEPT_RETRY_MS = 1000,
    LINGER_MS = 1000,
};

struct listener {
    char *path;
    int fd;
    struct stat file;
    unsigned source; /* waits for a client, or for the next try */
    struct service *service;
    GPtrArray *peers;
};

struct peer {
    struct listener *listener;
    pid_t pid;
    struct channel *channel;
    struct session *session; /* NULL for one that is refused */
};

/* With the request id 0, since there is no request to answer. */
static void send_refusal(struct peer *peer, const GError *why)
{
    struct rpc_response response = {.status = &(struct rpc_status){.code = why->code, .message = why->message}};
    channel_send(peer->channel, &rpc_packet_type, &(struct rpc_packet){.response = &response});
}

static void send_packet(void *user, const struct rpc_packet *packet)
{
    struct peer *peer = user;
    channel_send(peer->channel, &rpc_packet_type, packet);
}

static void on_frame(void *user, const uint8_t *frame, size_t size)
{
    struct peer *peer = user;
    auto_arena arena = {0};
    g_autoptr(GError) error = NULL;
    const struct rpc_request *request = flat_unpack(&rpc_request_type, frame, size, &arena, &error);
    if (request)
        service_handle(peer->listener->service, peer->session, request);
    else
        send_refusal(peer, error);
}

static void drop_peer(void *user, const GError *why)
{
    struct peer *peer = user;
    if (why) {
        log_warning("closed the connection of process %d: %s", peer->pid, why->message);
        send_refusal(peer, why);
    }
    if (peer->session)
        service_close_session(peer->listener->service, peer->session);
    channel_destroy(peer->channel);
    g_ptr_array_remove(peer->listener->peers, peer);
}

static bool admit(struct peer *peer, int fd, GError **error)
{
    struct ucred credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof(credentials)}) != 0)
        return fail_errno(error, "cannot tell who it is");
    peer->pid = credentials.pid;
    if (credentials.uid != geteuid() && credentials.uid != 0)
        return fail(error, STATUS_PERMISSION_DENIED, "user %u may not use the service of user %u", credentials.uid,
                    geteuid());
    if (peer->listener->peers->len > MAX_CLIENTS)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "the service has %d clients already", MAX_CLIENTS);
    return true;
}

static void add_peer(struct listener *listener, int fd)
{
    struct peer *peer = g_new0(struct peer, 1);
    struct channel_setup setup = {
        .max_frame = SOCKET_MAX_REQUEST,
        .pause_backlog = PAUSE_BACKLOG,
        .max_backlog = MAX_BACKLOG,
        .on_frame = on_frame,
        .on_close = drop_peer,
        .user = peer,
    };
    peer->listener = listener;
    peer->channel = channel_create(fd, &setup);
    g_ptr_array_add(listener->peers, peer);
    g_autoptr(GError) error = NULL;
    if (admit(peer, fd, &error))
        peer->session = service_open_session(listener->service, send_packet, peer);
    else
        drop_peer(peer, error);
}

static gboolean accept_again(void *user)
{
    struct listener *listener = user;
    listener_start(listener, listener->service);
    return G_SOURCE_REMOVE;
}

static gboolean on_connection(int fd, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct listener *listener = user;
    int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
    if (client >= 0) {
        add_peer(listener, client);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        /* The client stays in the queue, so trying again at once would spin. */
        log_warning("cannot take a client: %s", g_strerror(errno));
        listener->source = g_timeout_add(ACCEPT_RETRY_MS, accept_again, listener);
        return G_SOURCE_REMOVE;
    }
    return G_SOURCE_CONTINUE;
}

void listener_start(struct listener *listener, struct service *service)
{
    listener->service = service;
    listener->source = g_unix_fd_add(listener->fd, G_IO_IN, on_connection, listener);
}

static bool remove_stale_socket(const struct sockaddr_un *address, GError **error)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode))
        return fail(error, STATUS_ALREADY_EXISTS, "%s exists and is not a socket; choose another path", path);
    /* A socket that is bound refuses another type, without its owner seeing a client come and go. */
    auto_fd probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0 || connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno != ECONNREFUSED)
        return fail(error, STATUS_ALREADY_EXISTS, "%s is in use; choose another path", path);
    return unlink(path) == 0 || fail_errno(error, "cannot remove the old socket %s", path);
}

struct listener *listener_create(const char *path, GError **error)
{
    struct sockaddr_un address;
    if (!channel_address(path, &address, error) || !remove_stale_socket(&address, error))
        return NULL;
    struct stat file;
    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* The file takes its mode from the descriptor, so it is never open to others. */
    if (fd < 0 || fchmod(fd, S_IRUSR | S_IWUSR) != 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
        lstat(path, &file) != 0 || listen(fd, MAX_CLIENTS) != 0) {
        error_set_errno(error, "cannot listen on %s", path);
        return NULL;
    }
    struct listener *listener = g_new(struct listener, 1);
    *listener = (struct listener){
        .path = g_strdup(path),
        .fd = g_steal_fd(&fd),
        .file = file,
        .peers = g_ptr_array_new_with_free_func(g_free),
    };
    return listener;
}

static bool is_sending(const struct listener *listener)
{
    for (unsigned i = 0; i < listener->peers->len; i++) {
        if (channel_is_sending(((struct peer *)listener->peers->pdata[i])->channel))
            return true;
    }
    return false;
}

static gboolean expire(void *user)
{
    *(unsigned *)user = 0;
    return G_SOURCE_REMOVE;
}

void listener_destroy(struct listener *listener)
{
    struct stat file;
    if (lstat(listener->path, &file) == 0 && file.st_dev == listener->file.st_dev &&
        file.st_ino == listener->file.st_ino)
        unlink(listener->path);
    g_clear_handle_id(&listener->source, g_source_remove);
    fd_clear(&listener->fd);

    unsigned timer = g_timeout_add(LINGER_MS, expire, &timer);
    while (timer && is_sending(listener))
        g_main_context_iteration(NULL, TRUE);
    g_clear_handle_id(&timer, g_source_remove);

    while (listener->peers->len)
        drop_peer(listener->peers->pdata[0], NULL);
    g_ptr_array_unref(listener->peers);
    g_free(listener->path);
    g_free(listener);
}
