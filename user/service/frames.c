#include "service/frames.h"

#include <inttypes.h>
#include <string.h>

#include "arch/thread_registers.h"
#include "attach/bindings.h"
#include "capture/wire_value.h"
#include "proc/process_memory.h"
#include "service/describe.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"
#include "symbols/type.h"

/* One frame of the named stack, ready to be read; or, without a thread, a process's globals. */
struct open_frame {
    struct debugged_thread *thread;
    struct context *context;
    struct process_memory live;
    struct registers only_pc;
    size_t frame;
    size_t argument_count;
    struct expr_scope scope; /* the arguments, then the locals */
    struct value_source source;
    struct vm_bindings bindings;
};

struct rpc_invocation frames_describe_thread(struct debugged_thread *thread, struct arena *arena)
{
    struct rpc_invocation described = describe_invocation(thread->invocation);
    const struct stack *stack =
        thread->stop ? stack_from_function(thread_stop_stack(thread->stop), thread->stop->probed_function) : NULL;
    for (const struct stack *node = stack; node; node = node->caller)
        described.frames_count++;
    struct rpc_frame *frames = arena_new(arena, struct rpc_frame, described.frames_count);
    described.frames = frames;
    for (; stack; stack = stack->caller)
        *frames++ = describe_frame(stack->frame, arena);
    return described;
}

/* Until the prologue has run, the debug information may name slots that it has yet to fill. */
static bool arguments_on_arrival(struct thread_stop *stop, const struct code_place *place, struct arena *arena,
                                 struct variables *arguments)
{
    const struct symbol *function = binary_function_at(place->binary, place->address);
    if (!function || name_part_of(function->name) > PART_CLONE)
        return false;
    uint64_t distance = place->address - function->address;
    struct instruction first;
    if (distance > 0 && !(code_instruction_at(stop->context, function->address + place->bias, &first) &&
                          first.is_landing_pad && distance == first.length))
        return false;
    *arguments =
        variables_at_entry(place->binary, function->address, name_part_of(function->name) == PART_WHOLE, arena);
    if (distance > 0)
        *arguments = variables_moved(*arguments, distance, 0, arena);
    return true;
}

static bool usdt_arguments(const struct code_place *place, struct arena *arena, struct variables *arguments)
{
    size_t count;
    const struct usdt_note *notes = binary_usdt_notes(place->binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (notes[i].address == place->address) {
            *arguments = variables_of_usdt(place->binary, &notes[i], arena);
            return true;
        }
    }
    return false;
}

static void find_variables(struct open_frame *open, const struct code_place *place, unsigned inline_depth,
                           struct arena *arena)
{
    struct thread_stop *stop = open->thread->stop;
    bool is_innermost = open->frame == 0;
    uint64_t pc = stop->frames[open->frame].pc - place->bias;
    size_t nesting;
    const struct source_frame *frames = source_frames_at(place->binary, place->address, true, &nesting);
    struct variables arguments,
        locals = variables_in_scope(place->binary, place->address, pc, inline_depth, VARIABLES_LOCALS, arena);
    bool is_on_arrival = !stop->frames[open->frame].is_return && inline_depth + 1 == nesting &&
                         arguments_on_arrival(stop, place, arena, &arguments);
    bool is_at_usdt =
        is_innermost && inline_depth == 0 && open->thread->is_at_usdt && usdt_arguments(place, arena, &arguments);
    if (!is_on_arrival && !is_at_usdt)
        arguments = variables_in_scope(place->binary, place->address, pc, inline_depth, VARIABLES_PARAMETERS, arena);

    struct variable *all = arena_new(arena, struct variable, arguments.count + locals.count);
    for (size_t i = 0; i < arguments.count; i++)
        all[i] = arguments.items[i];
    for (size_t i = 0; i < locals.count; i++)
        all[arguments.count + i] = locals.items[i];
    open->argument_count = arguments.count;
    open->scope = (struct expr_scope){place->binary,
                                      pc,
                                      {all, arguments.count + locals.count},
                                      .function = frames ? frames[MIN(inline_depth, nesting - 1)].function : NULL};
    open->source.bias = place->bias;
}

static void bind(const struct value_source *source, const struct binder *binder)
{
    const struct open_frame *open = (const void *)((const char *)source - offsetof(struct open_frame, source));
    *source->bindings = bindings_of_context(binder, open->context);
}

/* For the names of the process's other modules. */
static struct binder *binder_of(const struct open_frame *open)
{
    struct binder *binder = binder_create();
    binder_search_in(binder, bindings_list_binaries, open->context);
    return binder;
}

static bool open_frame_of(struct debugged_thread *thread, uint32_t index, struct arena *arena, struct open_frame *open,
                          GError **error)
{
    *open = (struct open_frame){.thread = thread, .context = thread->invocation->context};
    unsigned inline_depth;
    if (!thread_stop_locate(thread->stop, index, &open->frame, &inline_depth, error))
        return false;
    open->source = (struct value_source){
        .registers = &thread->stop->frame_registers[open->frame],
        .memory = &thread->stop->memory,
        .pid = thread->invocation->context->pid,
        .tid = thread->invocation->tid,
        .comm = thread->invocation->comm,
        .bindings = &open->bindings,
        .bind = bind,
    };
    struct code_place place;
    if (inline_depth == INLINE_DEPTH_OF_MANAGED && index > 0)
        open->source.registers = &open->only_pc;
    if (inline_depth != INLINE_DEPTH_OF_MANAGED && thread_stop_place(thread->stop, open->frame, &place))
        find_variables(open, &place, inline_depth, arena);
    return true;
}

static void open_globals(struct context *context, struct open_frame *open)
{
    const struct module *program = module_of_program(context);
    *open = (struct open_frame){
        .context = context,
        .live = process_memory_while_stopped(context_live_thread(context)),
        .only_pc.known = REGISTER_BIT(REGISTER_PC),
        .scope.binary = program ? program->backing : NULL,
        .source = {&open->only_pc, &open->live.memory, .bias = program ? program->bias : 0, .pid = context->pid,
                   .comm = context->comm, .bindings = &open->bindings, .bind = bind},
    };
    open->only_pc.value[REGISTER_PC] = open->source.bias;
}

static bool open_scope(struct call *call, const struct rpc_evaluate *request, struct open_frame *open, GError **error)
{
    struct debugged_thread *thread;
    struct context *context =
        service_find_subject(call->service, request->invocation_id, request->context_id, &thread, error);
    if (thread)
        return open_frame_of(thread, request->frame_index, &call->arena, open, error);
    if (context)
        open_globals(context, open);
    return context;
}

static bool open_frame(struct call *call, uint64_t invocation_id, uint32_t index, struct open_frame *open,
                       GError **error)
{
    struct debugged_thread *thread = service_find_stopped(call->service, invocation_id, error);
    return thread && open_frame_of(thread, index, &call->arena, open, error);
}

static const struct wire_value *read_variables(const struct open_frame *open, size_t first, size_t count,
                                               struct arena *arena)
{
    if (count == 0)
        return NULL;
    struct variables variables = {open->scope.variables.items + first, count};
    return values_to_wire(values_read(variables, &open->source, arena), count, arena);
}

const struct wire_value *frames_arguments(struct debugged_thread *thread, struct arena *arena, size_t *count)
{
    struct open_frame open;
    *count = open_frame_of(thread, 0, arena, &open, NULL) ? open.argument_count : 0;
    return read_variables(&open, 0, *count, arena);
}

bool handle_list_invocation_locals(struct call *call, GError **error)
{
    const struct rpc_list_invocation_locals *request = call->request.list_invocation_locals;
    struct open_frame open;
    if (!open_frame(call, request->invocation_id, request->frame_index, &open, error))
        return false;
    struct rpc_list_invocation_locals_reply *reply = call_reply(call, RPC_REPLY_LIST_INVOCATION_LOCALS_REPLY);
    reply->arguments_count = open.argument_count;
    reply->arguments = read_variables(&open, 0, reply->arguments_count, &call->arena);
    reply->locals_count = open.scope.variables.count - open.argument_count;
    reply->locals = read_variables(&open, open.argument_count, reply->locals_count, &call->arena);
    return true;
}

/* A local hides an argument of the same name, and an inner one an outer. */
static struct expr_scope scope_for_names(const struct open_frame *open, struct arena *arena)
{
    struct expr_scope scope = open->scope;
    size_t count = scope.variables.count;
    struct variable *items = arena_new(arena, struct variable, count);
    for (size_t i = 0; i < count; i++) {
        items[i] = scope.variables.items[i];
        for (size_t j = count; i < open->argument_count && j-- > open->argument_count;)
            if (!g_strcmp0(scope.variables.items[j].name, scope.variables.items[i].name))
                items[i] = scope.variables.items[j];
    }
    scope.variables.items = items;
    return scope;
}

static bool check_local_index(const struct open_frame *open, uint32_t index, GError **error)
{
    return index < open->scope.variables.count ||
           fail(error, STATUS_OUT_OF_RANGE, "the frame has %zu arguments and locals, so none has the index %" PRIu32,
                open->scope.variables.count, index);
}

static const struct wire_value *evaluate(const struct open_frame *open, const char *text, struct arena *arena,
                                         GError **error)
{
    auto_ptr(expr) expr = expr_parse(text ? text : "", error);
    struct expr_scope scope = scope_for_names(open, arena);
    auto_ptr(binder) binder G_GNUC_UNUSED = scope.binder = binder_of(open);
    struct value value;
    if (!expr || !values_evaluate(expr, &scope, &open->source, arena, &value, error))
        return NULL;
    value.name = text;
    return values_to_wire(&value, 1, arena);
}

const struct wire_value *frames_evaluate_all(struct debugged_thread *thread, char *const *expressions,
                                             struct arena *arena)
{
    struct wire_value *values = arena_new(arena, struct wire_value, g_strv_length((char **)expressions));
    struct open_frame open;
    bool is_open = open_frame_of(thread, 0, arena, &open, NULL);
    for (size_t i = 0; expressions[i]; i++) {
        g_autoptr(GError) ignored = NULL;
        const struct wire_value *value = is_open ? evaluate(&open, expressions[i], arena, &ignored) : NULL;
        values[i] = value ? *value : (struct wire_value){.name = expressions[i]};
    }
    return values;
}

bool handle_get_invocation_local(struct call *call, GError **error)
{
    const struct rpc_get_invocation_local *request = call->request.get_invocation_local;
    struct open_frame open;
    if (!open_frame(call, request->invocation_id, request->frame_index, &open, error))
        return false;
    size_t index = request->local_index;
    if (request->name && *request->name) {
        open.scope = scope_for_names(&open, &call->arena);
        const struct variables *all = &open.scope.variables;
        for (index = 0; index < all->count && g_strcmp0(all->items[index].name, request->name) != 0;)
            index++;
        if (index == all->count)
            return fail(error, STATUS_NOT_FOUND, "the frame has no argument or local named %s", request->name);
    } else if (!check_local_index(&open, request->local_index, error)) {
        return false;
    }
    struct rpc_get_invocation_local_reply *reply = call_reply(call, RPC_REPLY_GET_INVOCATION_LOCAL_REPLY);
    reply->value = read_variables(&open, index, 1, &call->arena);
    return true;
}

bool handle_evaluate(struct call *call, GError **error)
{
    const struct rpc_evaluate *request = call->request.evaluate;
    struct open_frame open;
    if (!open_scope(call, request, &open, error))
        return false;
    struct rpc_evaluate_reply *reply = call_reply(call, RPC_REPLY_EVALUATE_REPLY);
    reply->value = evaluate(&open, request->expression, &call->arena, error);
    return reply->value != NULL;
}

bool handle_describe_type(struct call *call, GError **error)
{
    const struct rpc_evaluate *request = call->request.describe_type->subject;
    if (!request)
        return fail(error, STATUS_INVALID_ARGUMENT, "DescribeType needs a subject");
    struct open_frame open;
    if (!open_scope(call, request, &open, error))
        return false;
    /* That is the one place where an expression may name a type. */
    g_autofree char *measured = g_strdup_printf("sizeof(%s)", request->expression ?: "");
    auto_ptr(expr) expr = expr_parse(measured, NULL) ?: expr_parse(request->expression ?: "", error);
    struct expr_scope scope = scope_for_names(&open, &call->arena);
    auto_ptr(binder) binder G_GNUC_UNUSED = scope.binder = binder_of(&open);
    const struct type *type = expr ? expr_type(expr, &scope, &call->arena, error) : NULL;
    if (!type)
        return false;
    g_autofree char *definition = type_definition(type);
    struct rpc_describe_type_reply *reply = call_reply(call, RPC_REPLY_DESCRIBE_TYPE_REPLY);
    *reply = (struct rpc_describe_type_reply){arena_strdup(&call->arena, type->name), type->size,
                                              arena_strdup(&call->arena, definition)};
    return true;
}

static bool assign(const struct open_frame *open, const struct expr_scope *scope, const char *place_text,
                   const char *value_text, struct arena *arena, GError **error)
{
    auto_ptr(expr) place = expr_parse(place_text ? place_text : "", error);
    auto_ptr(expr) value = place ? expr_parse(value_text ? value_text : "", error) : NULL;
    g_autoptr(GArray) writes = value ? values_plan_assignment(place, value, scope, &open->source, arena, error) : NULL;
    if (!writes)
        return false;
    struct thread_stop *stop = open->thread->stop;
    bool was_ahead = stop->is_ahead, written = thread_stop_write(stop, open->frame, writes, error);
    if (was_ahead && !stop->is_ahead)
        open->thread->seen_pc = thread_stop_pc(stop);
    return written;
}

bool handle_set_invocation_local(struct call *call, GError **error)
{
    const struct rpc_set_invocation_local *request = call->request.set_invocation_local;
    struct open_frame open;
    if (!open_frame(call, request->invocation_id, request->frame_index, &open, error))
        return false;
    bool is_named = request->name && *request->name;
    if (!is_named && !check_local_index(&open, request->local_index, error))
        return false;
    struct expr_scope scope = scope_for_names(&open, &call->arena);
    auto_ptr(binder) binder G_GNUC_UNUSED = scope.binder = binder_of(&open);
    const char *name = is_named ? request->name : open.scope.variables.items[request->local_index].name;
    /* The index picks a variable even where another of its name hides it. */
    for (size_t i = 0; !is_named && i < scope.variables.count; i++)
        if (!g_strcmp0(scope.variables.items[i].name, name))
            ((struct variable *)scope.variables.items)[i] = open.scope.variables.items[request->local_index];
    if (!assign(&open, &scope, name, request->value, &call->arena, error) ||
        !open_frame_of(open.thread, request->frame_index, &call->arena, &open, error))
        return false;
    struct rpc_set_invocation_local_reply *reply = call_reply(call, RPC_REPLY_SET_INVOCATION_LOCAL_REPLY);
    reply->value = is_named ? evaluate(&open, name, &call->arena, error)
                            : read_variables(&open, request->local_index, 1, &call->arena);
    return reply->value != NULL;
}

bool handle_get_registers(struct call *call, GError **error)
{
    const struct rpc_get_registers *request = call->request.get_registers;
    struct open_frame open;
    if (!open_frame(call, request->invocation_id, request->frame_index, &open, error))
        return false;
    struct rpc_register *registers = arena_new(&call->arena, struct rpc_register, REGISTER_COUNT);
    struct rpc_get_registers_reply *reply = call_reply(call, RPC_REPLY_GET_REGISTERS_REPLY);
    reply->registers = registers;
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        if (registers_know(open.source.registers, i))
            registers[reply->registers_count++] =
                (struct rpc_register){thread_register_name(i), open.source.registers->value[i]};
    return true;
}
