/* Frames, scopes and variables. The editor refers to each by a number, which stands for a handle. */
#include <inttypes.h>
#include <string.h>

#include "capture/wire_value.h"
#include "dap/adapter.h"
#include "output/text.h"
#include "service/inquiries.h"

enum handle_kind {
    HANDLE_FRAME,
    HANDLE_ARGUMENTS,
    HANDLE_LOCALS,
    HANDLE_REGISTERS,
    HANDLE_VALUE,
};

struct handle {
    enum handle_kind kind;
    struct stopped_thread *thread;
    uint32_t frame;
    /* Of HANDLE_VALUE. It is read anew by its expression, which is NULL if there is none, as for a hidden local. */
    const char *expression;
    bool is_anonymous;              /* a member without a name, whose expression is that of what holds it */
    const struct wire_value *value; /* as it was first read */
};

/* One of the things that a handle holds. Lives in the thread's arena. */
struct child {
    const char *name;
    const char *expression;
    const struct wire_value *value;
};

struct stopped_thread *dap_mark_stopped(struct adapter *adapter, const struct rpc_invocation *invocation)
{
    uint64_t invocation_id = invocation->invocation_id;
    struct stopped_thread *thread = g_hash_table_lookup(adapter->stopped, GSIZE_TO_POINTER(invocation_id));
    if (!thread) {
        thread = g_new0(struct stopped_thread, 1);
        thread->invocation_id = invocation_id;
        thread->context_id = invocation->context_id;
        g_hash_table_insert(adapter->stopped, GSIZE_TO_POINTER(invocation_id), thread);
    }
    return thread;
}

static gboolean belongs_to(void *number G_GNUC_UNUSED, void *handle, void *thread)
{
    return ((struct handle *)handle)->thread == thread;
}

void dap_mark_running(struct adapter *adapter, uint64_t invocation_id)
{
    struct stopped_thread *thread = g_hash_table_lookup(adapter->stopped, GSIZE_TO_POINTER(invocation_id));
    if (!thread)
        return;
    g_hash_table_remove(adapter->stopped, GSIZE_TO_POINTER(invocation_id));
    g_hash_table_foreach_remove(adapter->handles, belongs_to, thread);
    arena_deinit(&thread->arena);
    g_free(thread);
}

static int add_handle(struct adapter *adapter, struct handle handle)
{
    adapter->last_handle = adapter->last_handle % G_MAXINT + 1;
    g_hash_table_insert(adapter->handles, GINT_TO_POINTER(adapter->last_handle),
                        arena_copy(&handle.thread->arena, &handle, sizeof(handle)));
    return adapter->last_handle;
}

static const struct handle *find_handle(struct adapter *adapter, const struct dap_request *request, bool is_frame,
                                        GError **error)
{
    const char *key = is_frame ? "frameId" : "variablesReference";
    const struct handle *handle =
        g_hash_table_lookup(adapter->handles, GINT_TO_POINTER(dap_number(request->arguments, key)));
    if (handle && (handle->kind == HANDLE_FRAME) == is_frame)
        return handle;
    error_set(error, STATUS_FAILED_PRECONDITION, "%s needs a thread that is stopped, and has not run since", key);
    return NULL;
}

/* An editor cannot open a relative path, as a distribution's libraries have, and is told not to jump there. */
static json_t *describe_source(const struct adapter *adapter, const char *file)
{
    g_autofree char *name = g_path_get_basename(file), *path = dap_map_path(adapter, file, true);
    return json_pack("{s:o, s:o, s:s*}", "name", dap_text(name), "path", dap_text(path), "presentationHint",
                     g_path_is_absolute(path) ? NULL : "deemphasize");
}

static json_t *describe_frame(struct adapter *adapter, const struct rpc_frame *frame, int id)
{
    g_autofree char *address = g_strdup_printf("0x%" PRIx64, frame->address);
    bool has_source = frame->file && frame->line;
    json_t *result = json_pack("{s:i, s:o, s:s, s:I, s:i}", "id", id, "name", dap_text(frame->function ?: address),
                               "instructionPointerReference", address, "line",
                               (json_int_t)(has_source ? frame->line - 1 + adapter->first_line : 0), "column",
                               has_source ? adapter->first_column : 0);
    if (has_source) {
        json_object_set_new(result, "source", describe_source(adapter, frame->file));
    } else {
        json_object_set_new(result, "presentationHint", json_string("subtle"));
    }
    return result;
}

bool dap_stack_trace(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct rpc_invocation *thread = dap_find_thread(adapter, request, error);
    if (!thread)
        return false;
    if (!thread->frames_count)
        return fail(error, STATUS_FAILED_PRECONDITION, "thread %d is running; pause it first", thread->tid);
    struct handle handle = {HANDLE_FRAME, .thread = dap_mark_stopped(adapter, thread)};
    size_t start = dap_number(request->arguments, "startFrame");
    size_t end = MIN(start + (dap_number(request->arguments, "levels") ?: G_MAXINT), thread->frames_count);
    json_t *frames = json_array();
    for (handle.frame = start; handle.frame < end; handle.frame++)
        json_array_append_new(frames,
                              describe_frame(adapter, &thread->frames[handle.frame], add_handle(adapter, handle)));
    json_object_set_new(request->body, "stackFrames", frames);
    json_object_set_new(request->body, "totalFrames", json_integer(thread->frames_count));
    return true;
}

bool dap_scopes(struct adapter *adapter, struct dap_request *request, GError **error)
{
    static const char *const names[] = {
        [HANDLE_ARGUMENTS] = "Arguments",
        [HANDLE_LOCALS] = "Locals",
        [HANDLE_REGISTERS] = "Registers",
    };
    const struct handle *frame = find_handle(adapter, request, true, error);
    if (!frame)
        return false;
    json_t *scopes = json_array();
    for (struct handle scope = *frame; ++scope.kind <= HANDLE_REGISTERS;) {
        g_autofree char *hint = g_ascii_strdown(names[scope.kind], -1);
        json_array_append_new(scopes,
                              json_pack("{s:s, s:s, s:i, s:b}", "name", names[scope.kind], "presentationHint", hint,
                                        "variablesReference", add_handle(adapter, scope), "expensive", false));
    }
    json_object_set_new(request->body, "scopes", scopes);
    return true;
}

static const struct rpc_reply *call(struct adapter *adapter, const struct handle *handle, uint8_t kind,
                                    const void *member, GError **error)
{
    return client_call(adapter->client, (struct rpc_call){kind, {member}}, &handle->thread->arena, error);
}

static struct rpc_evaluate scope_of(const struct handle *handle)
{
    return (struct rpc_evaluate){handle->thread->invocation_id, handle->frame, NULL, handle->thread->context_id};
}

static const struct wire_value *evaluate(struct adapter *adapter, const struct handle *handle, const char *expression,
                                         GError **error)
{
    return client_evaluate(adapter->client, scope_of(handle), expression, &handle->thread->arena, error);
}

static G_GNUC_PRINTF(2, 3) const char *keep(const struct handle *handle, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return arena_strdup(&handle->thread->arena, text);
}

static void add_child(GArray *children, const char *name, const char *expression, const struct wire_value *value)
{
    g_array_append_vals(children, &(struct child){name, expression, value}, 1);
}

static bool list_registers(struct adapter *adapter, const struct handle *handle, GArray *children, GError **error)
{
    struct rpc_get_registers get = {handle->thread->invocation_id, handle->frame};
    const struct rpc_reply *reply = call(adapter, handle, RPC_CALL_GET_REGISTERS, &get, error);
    for (size_t i = 0; reply && i < reply->get_registers_reply->registers_count; i++) {
        const struct rpc_register *one = &reply->get_registers_reply->registers[i];
        struct wire_value value = {.kind = WIRE_VALUE_KIND_POINTER, .bits = one->value};
        add_child(children, one->name ?: "?", NULL, arena_copy(&handle->thread->arena, &value, sizeof(value)));
    }
    return reply;
}

static size_t count_named(const struct wire_value *values, size_t count, const char *name)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += !g_strcmp0(values[i].name, name);
    return found;
}

static bool list_variables(struct adapter *adapter, const struct handle *handle, GArray *children, GError **error)
{
    struct rpc_list_invocation_locals list = {handle->thread->invocation_id, handle->frame};
    const struct rpc_reply *reply = call(adapter, handle, RPC_CALL_LIST_INVOCATION_LOCALS, &list, error);
    if (!reply)
        return false;
    const struct rpc_list_invocation_locals_reply *found = reply->list_invocation_locals_reply;
    bool are_locals = handle->kind == HANDLE_LOCALS;
    const struct wire_value *values = are_locals ? found->locals : found->arguments;
    for (size_t i = 0; i < (are_locals ? found->locals_count : found->arguments_count); i++) {
        /* Locals come innermost first, and a name means the first of them. */
        const char *name = values[i].name ?: "?";
        size_t hiders = count_named(found->locals, are_locals ? i : found->locals_count, name);
        add_child(children, hiders ? keep(handle, "%s (hidden %zu)", name, hiders) : name, hiders ? NULL : name,
                  &values[i]);
    }
    return true;
}

static bool is_anonymous(const char *member)
{
    return *member == '#';
}

/* In brackets, unless a member or an index binds to the whole of it anyway. */
static const char *as_operand(const struct handle *handle)
{
    const char *text = handle->expression;
    return text && text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.[]")] ? keep(handle, "(%s)", text)
                                                                                      : text;
}

static bool list_parts(struct adapter *adapter, const struct handle *handle, GArray *children, GError **error)
{
    const char *operand = as_operand(handle);
    const struct wire_value *value = operand && !handle->is_anonymous ? evaluate(adapter, handle, operand, NULL) : NULL;
    if (!value || g_strcmp0(value->type_name, handle->value->type_name))
        value = handle->value;
    /* A variant's fields have no expressions of their own. */
    operand = value->kind == WIRE_VALUE_KIND_VARIANT ? NULL : operand;
    if (value->kind == WIRE_VALUE_KIND_POINTER && operand) {
        const char *expression = keep(handle, "*%s", operand);
        const struct wire_value *target = evaluate(adapter, handle, expression, error);
        if (target)
            add_child(children, expression, expression, target);
        return target;
    }
    for (size_t i = 0; i < value->members_count; i++) {
        const struct wire_value *member = &value->members[i];
        const char *name = member->name ?: keep(handle, "[%zu]", i);
        const char *expression =
            !operand || is_anonymous(name) ? operand : keep(handle, "%s%s%s", operand, member->name ? "." : "", name);
        add_child(children, name, expression, member);
    }
    return true;
}

static GArray *list_children(struct adapter *adapter, const struct handle *handle, GError **error)
{
    g_autoptr(GArray) children = g_array_new(FALSE, FALSE, sizeof(struct child));
    bool listed = handle->kind == HANDLE_VALUE       ? list_parts(adapter, handle, children, error)
                  : handle->kind == HANDLE_REGISTERS ? list_registers(adapter, handle, children, error)
                                                     : list_variables(adapter, handle, children, error);
    return listed ? g_steal_pointer(&children) : NULL;
}

/* Adds the value as text under `key`, its type, and a reference to what it holds. */
static void describe_value(struct adapter *adapter, const struct handle *parent, const struct child *child,
                           const char *key, json_t *result)
{
    auto_arena arena = {0};
    g_autoptr(GString) text = g_string_new(NULL);
    const struct wire_value *value = child->value;
    text_append_value(text, values_from_wire(value, 1, &arena));
    bool points = value->kind == WIRE_VALUE_KIND_POINTER && value->bits && child->expression && value->type_name &&
                  !g_str_has_suffix(value->type_name, "void *");
    struct handle handle = {
        .kind = HANDLE_VALUE,
        .thread = parent->thread,
        .frame = parent->frame,
        .expression = child->expression,
        .is_anonymous = is_anonymous(child->name),
        .value = value,
    };
    json_object_update_new(result, json_pack("{s:o, s:o*, s:i}", key, dap_text(text->str), "type",
                                             dap_text(value->type_name), "variablesReference",
                                             value->members_count || points ? add_handle(adapter, handle) : 0));
}

bool dap_variables(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct handle *handle = find_handle(adapter, request, false, error);
    g_autoptr(GArray) children = handle ? list_children(adapter, handle, error) : NULL;
    if (!children)
        return false;
    json_t *variables = json_array();
    for (unsigned i = 0; i < children->len; i++) {
        const struct child *child = &g_array_index(children, struct child, i);
        json_t *variable = json_pack("{s:o, s:o*}", "name", dap_text(child->name), "evaluateName",
                                     is_anonymous(child->name) ? NULL : dap_text(child->expression));
        describe_value(adapter, handle, child, "value", variable);
        json_array_append_new(variables, variable);
    }
    json_object_set_new(request->body, "variables", variables);
    return true;
}

bool dap_set_variable(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct handle *handle = find_handle(adapter, request, false, error);
    g_autoptr(GArray) children = handle ? list_children(adapter, handle, error) : NULL;
    if (!children)
        return false;
    const char *name = dap_string(request->arguments, "name") ?: "";
    for (unsigned i = 0; i < children->len; i++) {
        struct child *child = &g_array_index(children, struct child, i);
        if (strcmp(child->name, name) != 0 || !child->expression || is_anonymous(name))
            continue;
        struct rpc_set_invocation_local set = {handle->thread->invocation_id, handle->frame, .name = child->expression,
                                               .value = dap_string(request->arguments, "value")};
        const struct rpc_reply *reply = call(adapter, handle, RPC_CALL_SET_INVOCATION_LOCAL, &set, error);
        if (!reply)
            return false;
        child->value = reply->set_invocation_local_reply->value;
        describe_value(adapter, handle, child, "value", request->body);
        return true;
    }
    return fail(error, STATUS_NOT_FOUND, "'%s' is nothing that can be set here", name);
}

/* Its parts get no reference, since nothing would say when those end. */
static bool evaluate_global(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct wire_value *value =
        client_evaluate(adapter->client, (struct rpc_evaluate){0}, dap_string(request->arguments, "expression"),
                        &request->arena, error);
    if (!value)
        return false;
    g_autoptr(GString) text = g_string_new(NULL);
    text_append_value(text, values_from_wire(value, 1, &request->arena));
    json_object_update_new(request->body, json_pack("{s:o, s:o*, s:i}", "result", dap_text(text->str), "type",
                                                    dap_text(value->type_name), "variablesReference", 0));
    return true;
}

static const char *expression_of_child(struct adapter *adapter, const struct handle *handle, const char *name,
                                       GError **error)
{
    g_autoptr(GArray) children = list_children(adapter, handle, error);
    for (unsigned i = 0; children && i < children->len; i++) {
        const struct child *child = &g_array_index(children, struct child, i);
        if (!strcmp(child->name, name) && child->expression && !is_anonymous(name))
            return child->expression;
    }
    if (children)
        error_set(error, STATUS_NOT_FOUND, "'%s' has no place in memory here to watch", name);
    return NULL;
}

/* Without a reference the name is an expression, and without a frame either it is one of globals. */
static const char *find_watchable(struct adapter *adapter, struct dap_request *request, const char *name,
                                  GError **error)
{
    bool is_child = dap_number(request->arguments, "variablesReference");
    const struct handle *handle = NULL;
    if ((is_child || dap_number(request->arguments, "frameId")) &&
        !(handle = find_handle(adapter, request, !is_child, error)))
        return NULL;
    const char *expression = is_child ? expression_of_child(adapter, handle, name, error) : name;
    struct rpc_evaluate scope = handle ? scope_of(handle) : (struct rpc_evaluate){0};
    const struct rpc_describe_type_reply *type =
        expression ? client_describe_type(adapter->client, scope, expression, &request->arena, error) : NULL;
    if (type && type->size - 1 >= sizeof(uint64_t)) {
        error_set(error, STATUS_INVALID_ARGUMENT, "%s has %" PRIu64 " bytes, and 1 to 8 can be watched", name,
                  type->size);
        return NULL;
    }
    return type ? client_make_watchable(adapter->client, scope, expression, &request->arena, error) : NULL;
}

bool dap_data_breakpoint_info(struct adapter *adapter, struct dap_request *request, GError **error G_GNUC_UNUSED)
{
    const char *name = dap_string(request->arguments, "name") ?: "";
    g_autoptr(GError) why = NULL;
    const char *watchable = find_watchable(adapter, request, name, &why);
    json_object_update_new(request->body,
                           json_pack("{s:o?, s:o, s:[s, s]}", "dataId", dap_text(watchable), "description",
                                     dap_text(why ? why->message : name), "accessTypes", "write", "readWrite"));
    return true;
}

bool dap_evaluate(struct adapter *adapter, struct dap_request *request, GError **error)
{
    if (!json_object_get(request->arguments, "frameId"))
        return evaluate_global(adapter, request, error);
    const struct handle *frame = find_handle(adapter, request, true, error);
    if (!frame)
        return false;
    struct child child = {"", keep(frame, "%s", dap_string(request->arguments, "expression") ?: ""), NULL};
    child.value = evaluate(adapter, frame, child.expression, error);
    if (child.value)
        describe_value(adapter, frame, &child, "result", request->body);
    return child.value;
}
