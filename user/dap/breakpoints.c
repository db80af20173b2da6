/* The editor sends whole sets of breakpoints. Those that it sends again unchanged stay, with their hit counts. */
#include <string.h>

#include "dap/adapter.h"

#define FUNCTIONS ""

struct dap_breakpoint {
    uint64_t id;
    char *probe;
    uint64_t ignore_count;
    bool is_resolved;
    uint32_t line; /* where it resolved; 0 until that is known */
};

static void breakpoint_destroy(void *item)
{
    struct dap_breakpoint *breakpoint = item;
    g_free(breakpoint->probe);
    g_free(breakpoint);
}

static json_t *describe(const struct adapter *adapter, const struct dap_breakpoint *breakpoint)
{
    json_t *result = json_pack("{s:I, s:b}", "id", (json_int_t)breakpoint->id, "verified", breakpoint->is_resolved);
    if (breakpoint->line)
        json_object_set_new(result, "line", json_integer(breakpoint->line - 1 + adapter->first_line));
    if (!breakpoint->is_resolved)
        json_object_update_new(result,
                               json_pack("{s:s, s:s}", "reason", "pending", "message", "no code for it is loaded yet"));
    return result;
}

/* "5" and ">= 5" stop from the fifth hit on, "> 5" from the sixth. */
static bool parse_hit_condition(const char *text, uint64_t *ignore_count, GError **error)
{
    *ignore_count = 0;
    if (!text)
        return true;
    g_autofree char *copy = g_strstrip(g_strdup(text));
    size_t skip = g_str_has_prefix(copy, ">=") ? 2 : *copy == '>';
    bool is_after = skip == 1;
    if (!g_ascii_string_to_unsigned(g_strchug(copy + skip), 10, !is_after, G_MAXINT64, ignore_count, NULL))
        return fail(error, STATUS_INVALID_ARGUMENT, "the hit count '%s' is not N, >= N or > N", text);
    *ignore_count -= !is_after;
    return true;
}

static char *probe_of(const struct adapter *adapter, const char *path, const json_t *wish)
{
    GString *probe = g_string_new(*path ? path : dap_string(wish, "name"));
    if (*path)
        g_string_append_printf(probe, ":%u", (unsigned)dap_number(wish, "line") + 1 - adapter->first_line);
    const char *condition = dap_string(wish, "condition");
    if (condition)
        g_string_append_printf(probe, " if %s", condition);
    return g_string_free(probe, FALSE);
}

/* Takes it out of `old` if it is there. */
static struct dap_breakpoint *obtain(struct adapter *adapter, GPtrArray *old, const char *path, const json_t *wish,
                                     GError **error)
{
    g_autofree char *probe = probe_of(adapter, path, wish);
    struct rpc_add_breakpoint add = {.probe = probe};
    if (!parse_hit_condition(dap_string(wish, "hitCondition"), &add.ignore_count, error))
        return NULL;
    for (unsigned i = 0; old && i < old->len; i++) {
        const struct dap_breakpoint *known = old->pdata[i];
        if (!strcmp(known->probe, probe) && known->ignore_count == add.ignore_count)
            return g_ptr_array_steal_index(old, i);
    }
    auto_arena arena = {0};
    const struct rpc_reply *reply =
        client_call(adapter->client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, &arena, error);
    if (!reply)
        return NULL;
    const struct rpc_breakpoint *added = reply->add_breakpoint_reply->breakpoint;
    struct dap_breakpoint *breakpoint = g_new(struct dap_breakpoint, 1);
    *breakpoint = (struct dap_breakpoint){added->breakpoint_id, g_steal_pointer(&probe), add.ignore_count,
                                          .is_resolved = added->context_ids_count};
    return breakpoint;
}

static void replace_set(struct adapter *adapter, const char *path, struct dap_request *request)
{
    GPtrArray *old = g_hash_table_lookup(adapter->breakpoints, path);
    GPtrArray *set = g_ptr_array_new_with_free_func(breakpoint_destroy);
    const json_t *wishes = json_object_get(request->arguments, "breakpoints");
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(wishes); i++) {
        g_autoptr(GError) error = NULL;
        struct dap_breakpoint *breakpoint = obtain(adapter, old, path, json_array_get(wishes, i), &error);
        if (breakpoint) {
            g_ptr_array_add(set, breakpoint);
            json_array_append_new(results, describe(adapter, breakpoint));
        } else if (error) {
            json_array_append_new(results, json_pack("{s:b, s:s, s:o}", "verified", false, "reason", "failed",
                                                     "message", dap_text(error->message)));
        }
    }
    for (unsigned i = 0; old && i < old->len; i++) {
        /* Another session may have removed it already. */
        struct rpc_remove_breakpoint remove = {((struct dap_breakpoint *)old->pdata[i])->id};
        client_run(adapter->client, (struct rpc_call){RPC_CALL_REMOVE_BREAKPOINT, {&remove}}, NULL);
    }
    g_hash_table_insert(adapter->breakpoints, g_strdup(path), set);
    json_object_set_new(request->body, "breakpoints", results);
}

bool dap_set_breakpoints(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const char *path = dap_string(json_object_get(request->arguments, "source"), "path");
    if (!path)
        return fail(error, STATUS_INVALID_ARGUMENT, "the source has no path");
    g_autofree char *built_path = dap_map_path(adapter, path, false);
    replace_set(adapter, built_path, request);
    return true;
}

bool dap_set_function_breakpoints(struct adapter *adapter, struct dap_request *request, GError **error G_GNUC_UNUSED)
{
    replace_set(adapter, FUNCTIONS, request);
    return true;
}

static struct dap_breakpoint *find_in(const GPtrArray *set, uint64_t id)
{
    for (unsigned i = 0; set && i < set->len; i++) {
        if (((struct dap_breakpoint *)set->pdata[i])->id == id)
            return set->pdata[i];
    }
    return NULL;
}

void dap_on_resolved(struct adapter *adapter, const struct rpc_breakpoint_resolved *event)
{
    g_autoptr(GList) sets = g_hash_table_get_values(adapter->breakpoints);
    for (GList *link = sets; link; link = link->next) {
        struct dap_breakpoint *breakpoint = find_in(link->data, event->breakpoint->breakpoint_id);
        if (!breakpoint)
            continue;
        breakpoint->is_resolved = true;
        breakpoint->line = event->line;
        dap_send_event(adapter, "breakpoint",
                       json_pack("{s:s, s:o}", "reason", "changed", "breakpoint", describe(adapter, breakpoint)));
    }
}

const char *dap_breakpoint_reason(struct adapter *adapter, uint64_t id)
{
    if (id == adapter->entry_breakpoint)
        return "entry";
    return find_in(g_hash_table_lookup(adapter->breakpoints, FUNCTIONS), id) ? "function breakpoint" : "breakpoint";
}
