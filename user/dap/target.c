/* launch and attach: where the adapter's session comes from, and where a launched command's output goes. */
#include <fcntl.h>
#include <glib-unix.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "dap/adapter.h"

enum {
    READ_SIZE = 16 << 10,
    LONGEST_CHARACTER = 4,
    PAUSE_BACKLOG_BYTES = 1 << 20,
    PAUSE_MS = 10,
};

/* How many bytes at the end are only the start of a character. */
static size_t unfinished_length(const GString *bytes)
{
    for (size_t length = 1; length < LONGEST_CHARACTER && length <= bytes->len; length++) {
        const char *start = bytes->str + bytes->len - length;
        if (*start && g_utf8_get_char_validated(start, length) == (gunichar)-2)
            return length;
    }
    return 0;
}

/* Gives how much it read. */
static ssize_t relay_once(struct relay *relay)
{
    char bytes[READ_SIZE];
    ssize_t size = read(relay->fd, bytes, sizeof(bytes));
    g_string_append_len(relay->rest, bytes, MAX(size, 0));
    size_t whole = relay->rest->len - (size > 0 ? unfinished_length(relay->rest) : 0);
    if (whole) {
        g_autofree char *text = g_utf8_make_valid(relay->rest->str, whole);
        dap_send_event(relay->adapter, "output", json_pack("{s:s, s:s}", "category", relay->category, "output", text));
        g_string_erase(relay->rest, 0, whole);
    }
    return size;
}

static gboolean on_output(int fd, GIOCondition condition, void *user);

static gboolean resume_relay(void *user)
{
    struct relay *relay = user;
    relay->watch = g_unix_fd_add(relay->fd, G_IO_IN, on_output, relay);
    return G_SOURCE_REMOVE;
}

/* The command's own output is never dropped: it waits for a slow editor, as it would for a slow terminal. */
static gboolean on_output(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct relay *relay = user;
    if (output_file_backlog(relay->adapter->out) > PAUSE_BACKLOG_BYTES) {
        relay->watch = g_timeout_add(PAUSE_MS, resume_relay, relay);
        return G_SOURCE_REMOVE;
    }
    if (relay_once(relay) <= 0)
        relay->watch = 0;
    return relay->watch != 0;
}

/* Gives the end that the command writes to, or -1. */
static int relay_open(struct adapter *adapter, struct relay *relay, const char *category)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    *relay = (struct relay){adapter, category, ends[0], g_unix_fd_add(ends[0], G_IO_IN, on_output, relay),
                            g_string_new(NULL)};
    return ends[1];
}

static void relay_close(struct relay *relay)
{
    if (!relay->adapter)
        return;
    g_clear_handle_id(&relay->watch, g_source_remove);
    close(relay->fd);
    g_string_free(relay->rest, TRUE);
    *relay = (struct relay){0};
}

void dap_drain_output(struct adapter *adapter)
{
    for (struct relay *relay = adapter->relays; relay < adapter->relays + G_N_ELEMENTS(adapter->relays); relay++) {
        int waiting = 0;
        /* Only what is there now, since a child of the command may write on for ever. */
        if (relay->watch && ioctl(relay->fd, FIONREAD, &waiting) == 0) {
            for (ssize_t size = 1; waiting > 0 && size > 0; waiting -= size)
                size = relay_once(relay);
        }
    }
}

void dap_close_target(struct adapter *adapter)
{
    endings_set_actions(adapter->endings, (struct ending_actions){0});
    if (adapter->launched)
        launcher_kill(engine_launcher(adapter->engine));
    adapter->launched = false;
    g_clear_pointer(&adapter->client, client_destroy);
    g_clear_pointer(&adapter->service, service_destroy);
    g_clear_pointer(&adapter->engine, engine_destroy);
    for (size_t i = 0; i < G_N_ELEMENTS(adapter->relays); i++)
        relay_close(&adapter->relays[i]);
    g_hash_table_remove_all(adapter->breakpoints);
    adapter->fatal_breakpoint = 0;
    adapter->has_asked_for_crashes = false;
    g_autoptr(GList) stopped = g_hash_table_get_keys(adapter->stopped);
    for (GList *link = stopped; link; link = link->next)
        dap_mark_running(adapter, GPOINTER_TO_SIZE(link->data));
    g_clear_pointer(&adapter->source_map, json_decref);
    adapter->is_configured = false;
}

static bool open_engine(struct adapter *adapter, const struct dap_request *request, GError **error)
{
    struct engine_options options = {
        .features = SERVICE_ENGINE_FEATURES,
        .source_lines = true,
        .follow = json_is_true(json_object_get(request->arguments, "follow")),
    };
    adapter->engine = engine_create(&options, error);
    if (adapter->engine)
        endings_set_actions(adapter->endings, engine_ending_actions(adapter->engine));
    return adapter->engine;
}

static bool open_session(struct adapter *adapter, GError **error)
{
    adapter->service = service_create(adapter->engine, &(struct service_options){.wait = adapter->launched}, error);
    adapter->client = adapter->service ? client_open(adapter->service) : NULL;
    return adapter->client;
}

static char **command_of(struct dap_request *request, GError **error)
{
    const json_t *words = json_object_get(request->arguments, "args");
    size_t count = json_array_size(words);
    char **argv = arena_new(&request->arena, char *, count + 2);
    bool is_whole = !words || json_is_array(words);
    for (size_t i = 0; i <= count && is_whole; i++) {
        const char *word =
            i ? json_string_value(json_array_get(words, i - 1)) : dap_string(request->arguments, "program");
        argv[i] = arena_strdup(&request->arena, word);
        is_whole = word;
    }
    if (!is_whole)
        error_set(error, STATUS_INVALID_ARGUMENT, "launch needs \"program\", a string; and \"args\" must be strings");
    return is_whole ? argv : NULL;
}

/* The command inherits the adapter's environment. A null removes a variable. */
static bool apply_environment(json_t *variables, GError **error)
{
    if (variables && !json_is_object(variables))
        return fail(error, STATUS_INVALID_ARGUMENT, "\"env\" must be an object of names and values");
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!json_is_string(value) && !json_is_null(value))
            return fail(error, STATUS_INVALID_ARGUMENT, "%s in \"env\" must be a string or null", name);
        if ((json_is_null(value) ? unsetenv(name) : setenv(name, json_string_value(value), 1)) != 0)
            return fail_errno(error, "cannot set '%s' in the environment", name);
    }
    return true;
}

static bool stop_on_entry(struct adapter *adapter, struct dap_request *request, GError **error)
{
    if (!json_is_true(json_object_get(request->arguments, "stopOnEntry")))
        return true;
    struct rpc_add_breakpoint add = {.probe = "main", .one_shot = true};
    const struct rpc_reply *reply =
        client_call(adapter->client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, &request->arena, error);
    if (reply)
        adapter->entry_breakpoint = reply->add_breakpoint_reply->breakpoint->breakpoint_id;
    return reply;
}

static bool launch(struct adapter *adapter, struct dap_request *request, GError **error)
{
    char **argv = command_of(request, error);
    if (!argv || !apply_environment(json_object_get(request->arguments, "env"), error) ||
        !open_engine(adapter, request, error))
        return false;
    auto_fd input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    auto_fd output = relay_open(adapter, &adapter->relays[0], "stdout");
    auto_fd errors = relay_open(adapter, &adapter->relays[1], "stderr");
    if (input < 0 || output < 0 || errors < 0)
        return fail_errno(error, "cannot make the streams of %s", argv[0]);
    struct launch_request command = {
        .argv = argv,
        .user = dap_string(request->arguments, "user"),
        .directory = dap_string(request->arguments, "cwd"),
        .stdio = (int[]){input, output, errors},
    };
    adapter->launched = engine_launch(adapter->engine, &command, error);
    return adapter->launched && open_session(adapter, error) && stop_on_entry(adapter, request, error);
}

/* Editors' process pickers give a string. */
static pid_t pid_of(const json_t *arguments, const char *key)
{
    guint64 pid;
    const char *text = dap_string(arguments, key);
    return text && g_ascii_string_to_unsigned(text, 10, 1, G_MAXINT, &pid, NULL) ? (pid_t)pid
                                                                                 : dap_number(arguments, key);
}

static bool attach(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const char *socket = dap_string(request->arguments, "socket");
    pid_t pid = pid_of(request->arguments, "pid") ?: pid_of(request->arguments, "processId");
    if (!socket == !pid)
        return fail(error, STATUS_INVALID_ARGUMENT, "attach needs either \"pid\", or the \"socket\" of snag serve");
    if (pid)
        return open_engine(adapter, request, error) &&
               targets_add_process(engine_targets(adapter->engine), pid, error) && open_session(adapter, error);
    adapter->client = client_connect(socket, error);
    return adapter->client && client_run(adapter->client, (struct rpc_call){.kind = RPC_CALL_GET_STATUS}, error);
}

static bool open_target(struct adapter *adapter, dap_handler *way, struct dap_request *request, GError **error)
{
    if (adapter->client)
        return fail(error, STATUS_FAILED_PRECONDITION, "there is a target already; start another adapter");
    json_t *source_map = json_object_get(request->arguments, "sourceMap");
    if (source_map && !json_is_object(source_map))
        return fail(error, STATUS_INVALID_ARGUMENT, "\"sourceMap\" must be an object: {\"/built/here\": \"/is/here\"}");
    adapter->source_map = json_incref(source_map);
    if (way(adapter, request, error))
        return true;
    dap_close_target(adapter);
    return false;
}

bool dap_launch(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return open_target(adapter, launch, request, error);
}

bool dap_attach(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return open_target(adapter, attach, request, error);
}
