#include "dap/dap.h"

#include <glib-unix.h>
#include <string.h>

#include "base/log.h"
#include "dap/adapter.h"
#include "dap/frame.h"

enum {
    READ_SIZE = 16 << 10,
    MAX_BACKLOG_MIB = 64,
};

struct input {
    GString *bytes;
    unsigned watch; /* 0 after the end */
};

static bool initialize(struct adapter *adapter, struct dap_request *request, GError **error)
{
    static const char *const capabilities[] = {
        "supportsConfigurationDoneRequest",
        "supportsFunctionBreakpoints",
        "supportsConditionalBreakpoints",
        "supportsHitConditionalBreakpoints",
        "supportsLogPoints",
        "supportsDataBreakpoints",
        "supportsExceptionInfoRequest",
        "supportsSetVariable",
        "supportsEvaluateForHovers",
        "supportsSteppingGranularity",
        "supportsSingleThreadExecutionRequests",
    };
    if (!g_strcmp0(dap_string(request->arguments, "pathFormat"), "uri"))
        return fail(error, STATUS_INVALID_ARGUMENT, "snag names sources by path; set pathFormat to \"path\"");
    /* nvim-dap continues a second thread that stops, by itself, while its user is looking at the first. */
    adapter->continues_one_thread = !g_strcmp0(dap_string(request->arguments, "clientID"), "neovim");
    adapter->first_line = !json_is_false(json_object_get(request->arguments, "linesStartAt1"));
    adapter->first_column = !json_is_false(json_object_get(request->arguments, "columnsStartAt1"));
    for (size_t i = 0; i < G_N_ELEMENTS(capabilities); i++)
        json_object_set_new(request->body, capabilities[i], json_true());
    json_object_set_new(request->body, "exceptionBreakpointFilters", dap_exception_filters());
    return true;
}

static bool disconnect(struct adapter *adapter, struct dap_request *request G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    dap_close_target(adapter);
    adapter->leaving = true;
    return true;
}

static const struct handler {
    const char *command;
    dap_handler *handle;
    bool needs_target;
} handlers[] = {
    {"initialize", initialize, false},
    {"launch", dap_launch, false},
    {"attach", dap_attach, false},
    {"disconnect", disconnect, false},
    {"setExceptionBreakpoints", dap_set_exception_breakpoints, false},
    {"exceptionInfo", dap_exception_info, true},
    {"dataBreakpointInfo", dap_data_breakpoint_info, true},
    {"setDataBreakpoints", dap_set_data_breakpoints, true},
    {"setBreakpoints", dap_set_breakpoints, true},
    {"setFunctionBreakpoints", dap_set_function_breakpoints, true},
    {"configurationDone", dap_configuration_done, true},
    {"threads", dap_threads, true},
    {"continue", dap_continue, true},
    {"pause", dap_pause, true},
    {"next", dap_next, true},
    {"stepIn", dap_step_in, true},
    {"stepOut", dap_step_out, true},
    {"stackTrace", dap_stack_trace, true},
    {"scopes", dap_scopes, true},
    {"variables", dap_variables, true},
    {"setVariable", dap_set_variable, true},
    {"evaluate", dap_evaluate, true},
};

static bool dispatch(struct adapter *adapter, const char *command, struct dap_request *request, GError **error)
{
    for (const struct handler *handler = handlers; handler < handlers + G_N_ELEMENTS(handlers); handler++) {
        if (strcmp(handler->command, command) != 0)
            continue;
        if (handler->needs_target && !adapter->client)
            return fail(error, STATUS_FAILED_PRECONDITION, "%s needs a target; launch or attach first", command);
        return handler->handle(adapter, request, error);
    }
    return fail(error, STATUS_UNIMPLEMENTED, "snag has no request '%s'", command);
}

static void answer(struct adapter *adapter, const json_t *message)
{
    if (g_strcmp0(dap_string(message, "type"), "request") != 0)
        return;
    const char *command = dap_string(message, "command") ?: "";
    struct dap_request request = {.arguments = json_object_get(message, "arguments"), .body = json_object()};
    g_autoptr(GError) error = NULL;
    bool had_target = adapter->client;
    bool success = dispatch(adapter, command, &request, &error);
    if (!success)
        json_object_clear(request.body);
    dap_send(adapter, json_pack("{s:s, s:i, s:s, s:b, s:o*, s:o}", "type", "response", "request_seq",
                                dap_number(message, "seq"), "command", command, "success", success, "message",
                                success ? NULL : dap_text(error->message), "body", request.body));
    if (adapter->client && !had_target)
        dap_send_event(adapter, "initialized", NULL);
    arena_deinit(&request.arena);
}

static gboolean on_input(int fd, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct input *input = user;
    char bytes[READ_SIZE];
    ssize_t size = read(fd, bytes, sizeof(bytes));
    if (size > 0)
        g_string_append_len(input->bytes, bytes, size);
    else if (size == 0 || errno != EAGAIN)
        input->watch = 0;
    return input->watch != 0;
}

/* Until the editor has set its breakpoints it is not ready for a stop, so events wait in the client's queue. */
static bool forward_events(struct adapter *adapter, GError **error)
{
    if (!adapter->client || !adapter->is_configured)
        return true;
    auto_arena arena = {0};
    for (const struct rpc_packet *packet; adapter->client && (packet = client_take(adapter->client, &arena));) {
        dap_on_packet(adapter, packet);
        arena_reset(&arena);
    }
    if (!adapter->client || client_check(adapter->client, error))
        return true;
    dap_send_event(adapter, "terminated", NULL);
    output_file_flush(adapter->out, NULL);
    return false;
}

static bool converse(struct adapter *adapter, struct input *input, GError **error)
{
    while (!adapter->leaving) {
        g_autoptr(GError) fault = NULL;
        if (!forward_events(adapter, error))
            return false;
        json_auto_t *message = dap_frame_take(input->bytes, &fault);
        if (message)
            answer(adapter, message);
        else if (fault && fault->code != STATUS_INVALID_ARGUMENT)
            return fail(error, fault->code, "%s", fault->message);
        else if (fault)
            log_warning("%s", fault->message);
        if (!output_file_flush(adapter->out, error))
            return false;
        if (output_file_backlog(adapter->out) > MAX_BACKLOG_MIB << 20)
            return fail(error, STATUS_RESOURCE_EXHAUSTED, "the editor has left more than %d MiB unread",
                        MAX_BACKLOG_MIB);
        if (message || fault)
            continue;
        if (!input->watch)
            break;
        g_main_context_iteration(NULL, TRUE);
    }
    return true;
}

bool dap_serve(GError **error)
{
    auto_ptr(output_file) out = output_file_open(NULL, OUTPUT_SPOOLED, error);
    if (!out)
        return false;
    struct adapter adapter = {
        .out = out,
        .first_line = 1,
        .first_column = 1,
        .breakpoints = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref),
        .stopped = g_hash_table_new(NULL, NULL),
        .handles = g_hash_table_new(NULL, NULL),
        .step_id = g_random_int(),
    };
    struct input input = {g_string_new(NULL), g_unix_fd_add(STDIN_FILENO, G_IO_IN, on_input, &input)};
    auto_ptr(endings) endings G_GNUC_UNUSED = adapter.endings = endings_create(&adapter.leaving, &adapter.leaving);

    bool succeeded = converse(&adapter, &input, error);

    dap_close_target(&adapter);
    succeeded &= output_file_drain(out, succeeded ? error : NULL);
    g_clear_handle_id(&input.watch, g_source_remove);
    g_string_free(input.bytes, TRUE);
    g_hash_table_unref(adapter.breakpoints);
    g_hash_table_unref(adapter.stopped);
    g_hash_table_unref(adapter.handles);
    return succeeded;
}
