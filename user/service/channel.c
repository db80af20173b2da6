#include "service/channel.h"

#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"

enum {
    READ_SIZE = 16 << 10, /* for each turn of the main loop, so that a flood from one peer delays the others little */
};

struct channel {
    GSource source;
    struct channel_setup setup;
    int fd;
    void *watch;
    GByteArray *input, *output;
    size_t sent;    /* of the output */
    size_t largest; /* frame since the output was last empty */
    bool deaf;      /* the peer takes no more */
    GError *failure;
};

static size_t backlog(const struct channel *channel)
{
    return channel->output->len - channel->sent;
}

static bool is_paused(const struct channel *channel)
{
    return channel->setup.pause_backlog && backlog(channel) >= channel->setup.pause_backlog;
}

static bool has_frame(const struct channel *channel, size_t at)
{
    size_t available = channel->input->len - at;
    return available >= FLAT_PREFIX_SIZE && available >= flat_size(channel->input->data + at);
}

static void watch(struct channel *channel)
{
    if (g_source_is_destroyed(&channel->source))
        return;
    g_source_modify_unix_fd(&channel->source, channel->watch,
                            (is_paused(channel) ? 0 : G_IO_IN) | (backlog(channel) ? G_IO_OUT : 0));
    bool has_work = channel->failure || (!is_paused(channel) && has_frame(channel, 0));
    g_source_set_ready_time(&channel->source, has_work ? 0 : -1);
}

static void write_output(struct channel *channel)
{
    while (backlog(channel) && !channel->deaf) {
        ssize_t size =
            send(channel->fd, channel->output->data + channel->sent, backlog(channel), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN)
            break;
        channel->deaf = size < 0;
        channel->sent += MAX(size, 0);
    }
    if (channel->deaf || !backlog(channel)) {
        g_byte_array_set_size(channel->output, 0);
        channel->sent = channel->largest = 0;
    } else if (channel->sent > backlog(channel)) {
        g_byte_array_remove_range(channel->output, 0, channel->sent);
        channel->sent = 0;
    }
}

/* False at the end of the stream. */
static bool read_input(struct channel *channel)
{
    uint8_t bytes[READ_SIZE];
    ssize_t size = recv(channel->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (size > 0)
        g_byte_array_append(channel->input, bytes, size);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void deliver_frames(struct channel *channel)
{
    size_t at = 0;
    while (!channel->failure && !is_paused(channel) && channel->input->len - at >= FLAT_PREFIX_SIZE) {
        size_t size = flat_size(channel->input->data + at);
        if (size > channel->setup.max_frame)
            error_set(&channel->failure, STATUS_RESOURCE_EXHAUSTED, "a frame of %zu bytes is over the limit of %zu",
                      size, channel->setup.max_frame);
        if (channel->failure || !has_frame(channel, at))
            break;
        channel->setup.on_frame(channel->setup.user, channel->input->data + at, size);
        at += size;
    }
    if (at)
        g_byte_array_remove_range(channel->input, 0, at);
}

static gboolean dispatch(GSource *source, GSourceFunc callback G_GNUC_UNUSED, void *user G_GNUC_UNUSED)
{
    struct channel *channel = (struct channel *)source;
    write_output(channel);
    bool open = is_paused(channel) || has_frame(channel, 0) || read_input(channel);
    deliver_frames(channel);
    if (open && !channel->failure) {
        watch(channel);
        return G_SOURCE_CONTINUE;
    }
    g_source_destroy(source);
    channel->setup.on_close(channel->setup.user, channel->failure);
    return G_SOURCE_REMOVE;
}

static void finalize(GSource *source)
{
    struct channel *channel = (struct channel *)source;
    g_byte_array_unref(channel->input);
    g_byte_array_unref(channel->output);
    g_clear_error(&channel->failure);
    fd_clear(&channel->fd);
}

struct channel *channel_create(int fd, const struct channel_setup *setup)
{
    static GSourceFuncs functions = {.dispatch = dispatch, .finalize = finalize};
    struct channel *channel = (struct channel *)g_source_new(&functions, sizeof(*channel));
    channel->setup = *setup;
    channel->fd = fd;
    channel->input = g_byte_array_new();
    channel->output = g_byte_array_new();
    channel->watch = g_source_add_unix_fd(&channel->source, fd, G_IO_IN);
    g_source_attach(&channel->source, NULL);
    return channel;
}

void channel_destroy(struct channel *channel)
{
    write_output(channel);
    g_source_destroy(&channel->source);
    g_source_unref(&channel->source);
}

void channel_send(struct channel *channel, const struct flat_type *type, const void *object)
{
    size_t before = backlog(channel), limit = channel->setup.max_backlog;
    if (limit && before > limit + channel->largest) {
        if (!channel->failure)
            error_set(&channel->failure, STATUS_RESOURCE_EXHAUSTED, "it left more than %zu MiB unread", limit >> 20);
    } else {
        flat_pack(type, object, channel->output);
        channel->largest = MAX(channel->largest, backlog(channel) - before);
        if (!before)
            write_output(channel);
    }
    watch(channel);
}

bool channel_is_sending(const struct channel *channel)
{
    return backlog(channel) != 0;
}

bool channel_address(const char *path, struct sockaddr_un *address, GError **error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    /* An empty path would name an abstract socket, which has no permissions. */
    if (!*path || g_strlcpy(address->sun_path, path, sizeof(address->sun_path)) >= sizeof(address->sun_path))
        return fail(error, STATUS_INVALID_ARGUMENT, "the path of a socket must have 1 to %zu bytes, unlike '%s'",
                    sizeof(address->sun_path) - 1, path);
    return true;
}
