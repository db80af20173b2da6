#include "service/inquiries.h"

#include <inttypes.h>

const struct wire_value *client_evaluate(struct client *client, struct rpc_evaluate scope, const char *expression,
                                         struct arena *arena, GError **error)
{
    scope.expression = expression;
    const struct rpc_reply *reply = client_call(client, (struct rpc_call){RPC_CALL_EVALUATE, {&scope}}, arena, error);
    return reply ? reply->evaluate_reply->value : NULL;
}

const struct rpc_describe_type_reply *client_describe_type(struct client *client, struct rpc_evaluate scope,
                                                           const char *expression, struct arena *arena, GError **error)
{
    scope.expression = expression;
    struct rpc_describe_type request = {&scope};
    const struct rpc_reply *reply =
        client_call(client, (struct rpc_call){RPC_CALL_DESCRIBE_TYPE, {&request}}, arena, error);
    return reply ? reply->describe_type_reply : NULL;
}

/* 0 if it has none. */
static uint64_t address_of(struct client *client, struct rpc_evaluate scope, const char *expression,
                           struct arena *arena, GError **error)
{
    g_autofree char *text = g_strdup_printf("(unsigned long)&(%s)", expression);
    g_autoptr(GError) why = NULL;
    const struct wire_value *address = client_evaluate(client, scope, text, arena, &why);
    if (!address || !address->bits)
        error_set(error, STATUS_INVALID_ARGUMENT, "'%s' has no place in memory here to watch", expression);
    return address ? address->bits : 0;
}

const char *client_make_watchable(struct client *client, struct rpc_evaluate scope, const char *expression,
                                  struct arena *arena, GError **error)
{
    const struct rpc_describe_type_reply *type = client_describe_type(client, scope, expression, arena, error);
    uint64_t address = type ? address_of(client, scope, expression, arena, error) : 0;
    if (!address)
        return NULL;
    struct rpc_evaluate globals = {.context_id = scope.context_id};
    if (address_of(client, globals, expression, arena, NULL) == address)
        return expression;
    g_autofree char *typed = g_strdup_printf("*(%s *)0x%" PRIx64, type->name ?: "", address);
    const struct rpc_describe_type_reply *same = client_describe_type(client, globals, typed, arena, NULL);
    g_autofree char *plain = g_strdup_printf("*(unsigned char *)0x%" PRIx64 "@%" PRIu64, address, type->size);
    return arena_strdup(arena, same && same->size == type->size ? typed : plain);
}

uint64_t client_add_unnumbered(struct client *client, const char *probe, GError **error)
{
    auto_arena arena = {0};
    struct rpc_add_breakpoint add = {.probe = probe, .unnumbered = true};
    const struct rpc_reply *reply =
        client_call(client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, &arena, error);
    return reply ? reply->add_breakpoint_reply->breakpoint->breakpoint_id : 0;
}

const struct wire_value *cause_signal(const struct wire_value *cause, size_t count)
{
    return count && !g_strcmp0(cause->name, "signal") ? cause : NULL;
}
