/* The editor sends whole sets of breakpoints. Those that it sends again unchanged stay, with their hit counts. */
#include <string.h>

#include "capture/wire_value.h"
#include "dap/adapter.h"
#include "output/text.h"

/* The keys of the two sets that have no path. */
#define FUNCTIONS ""
#define DATA "\n"

struct dap_breakpoint {
    uint64_t id;
    char *probe;
    uint64_t ignore_count;
    char *message; /* of a log point; else NULL */
    bool is_resolved;
    uint32_t line; /* where it resolved; 0 until that is known */
};

static void breakpoint_destroy(void *item)
{
    struct dap_breakpoint *breakpoint = item;
    g_free(breakpoint->probe);
    g_free(breakpoint->message);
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

/* Text and expressions in turn, from "got {size} bytes". */
static GStrv split_message(const char *message)
{
    return g_regex_split_simple("\\{([^{}]+)\\}", message, 0, 0);
}

static char *probe_of(const struct adapter *adapter, const char *path, const json_t *wish)
{
    GString *probe = g_string_new(NULL);
    if (g_str_equal(path, FUNCTIONS))
        append(probe, dap_string(wish, "name") ?: "");
    else if (g_str_equal(path, DATA))
        g_string_printf(probe, "%swatch:%s", g_str_equal(dap_string(wish, "accessType") ?: "write", "write") ? "" : "r",
                        dap_string(wish, "dataId") ?: "");
    else
        g_string_printf(probe, "%s:%u", path, (unsigned)dap_number(wish, "line") + 1 - adapter->first_line);
    const char *condition = dap_string(wish, "condition");
    if (condition)
        g_string_append_printf(probe, " if %s", condition);
    return g_string_free(probe, FALSE);
}

/* Takes the breakpoint that is just as it is wished for out of `old`; or gives NULL. */
static struct dap_breakpoint *take_unchanged(const struct adapter *adapter, GPtrArray *old, const char *path,
                                             const json_t *wish)
{
    g_autofree char *probe = probe_of(adapter, path, wish);
    uint64_t ignore_count;
    for (unsigned i = 0;
         old && i < old->len && parse_hit_condition(dap_string(wish, "hitCondition"), &ignore_count, NULL); i++) {
        const struct dap_breakpoint *known = old->pdata[i];
        if (!strcmp(known->probe, probe) && known->ignore_count == ignore_count &&
            !g_strcmp0(known->message, dap_string(wish, "logMessage")))
            return g_ptr_array_steal_index(old, i);
    }
    return NULL;
}

static struct dap_breakpoint *add_breakpoint(struct adapter *adapter, const char *path, const json_t *wish,
                                             GError **error)
{
    auto_arena arena = {0};
    g_autofree char *probe = probe_of(adapter, path, wish);
    const char *message = dap_string(wish, "logMessage");
    g_auto(GStrv) parts = split_message(message ?: "");
    const char **logged = arena_new(&arena, const char *, g_strv_length(parts));
    struct rpc_add_breakpoint add = {.probe = probe, .logs = message, .logged = logged};
    for (size_t i = 1; i < g_strv_length(parts); i += 2)
        logged[add.logged_count++] = parts[i];
    if (!parse_hit_condition(dap_string(wish, "hitCondition"), &add.ignore_count, error))
        return NULL;
    const struct rpc_reply *reply =
        client_call(adapter->client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, &arena, error);
    if (!reply)
        return NULL;
    const struct rpc_breakpoint *added = reply->add_breakpoint_reply->breakpoint;
    struct dap_breakpoint *breakpoint = g_new(struct dap_breakpoint, 1);
    *breakpoint = (struct dap_breakpoint){added->breakpoint_id, g_steal_pointer(&probe), add.ignore_count,
                                          g_strdup(message), .is_resolved = added->context_ids_count};
    return breakpoint;
}

static void replace_set(struct adapter *adapter, const char *path, struct dap_request *request)
{
    GPtrArray *old = g_hash_table_lookup(adapter->breakpoints, path);
    GPtrArray *set = g_ptr_array_new_with_free_func(breakpoint_destroy);
    const json_t *wishes = json_object_get(request->arguments, "breakpoints");
    g_autoptr(GPtrArray) unchanged = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(wishes); i++)
        g_ptr_array_add(unchanged, take_unchanged(adapter, old, path, json_array_get(wishes, i)));
    /* The old go before the new come, since hardware breakpoints are few. Another session may have removed them. */
    for (unsigned i = 0; old && i < old->len; i++) {
        struct rpc_remove_breakpoint remove = {((struct dap_breakpoint *)old->pdata[i])->id};
        client_run(adapter->client, (struct rpc_call){RPC_CALL_REMOVE_BREAKPOINT, {&remove}}, NULL);
    }
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(wishes); i++) {
        g_autoptr(GError) error = NULL;
        struct dap_breakpoint *breakpoint =
            unchanged->pdata[i] ?: add_breakpoint(adapter, path, json_array_get(wishes, i), &error);
        if (breakpoint) {
            g_ptr_array_add(set, breakpoint);
            json_array_append_new(results, describe(adapter, breakpoint));
        } else if (error) {
            json_array_append_new(results, json_pack("{s:b, s:s, s:o}", "verified", false, "reason", "failed",
                                                     "message", dap_text(error->message)));
        }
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

bool dap_set_data_breakpoints(struct adapter *adapter, struct dap_request *request, GError **error G_GNUC_UNUSED)
{
    replace_set(adapter, DATA, request);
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

static struct dap_breakpoint *find_in_all(const struct adapter *adapter, uint64_t id)
{
    g_autoptr(GList) sets = g_hash_table_get_values(adapter->breakpoints);
    struct dap_breakpoint *breakpoint = NULL;
    for (GList *link = sets; link && !breakpoint; link = link->next)
        breakpoint = find_in(link->data, id);
    return breakpoint;
}

void dap_on_resolved(struct adapter *adapter, const struct rpc_breakpoint_resolved *event)
{
    struct dap_breakpoint *breakpoint = find_in_all(adapter, event->breakpoint->breakpoint_id);
    if (!breakpoint)
        return;
    breakpoint->is_resolved = true;
    breakpoint->line = event->line;
    dap_send_event(adapter, "breakpoint",
                   json_pack("{s:s, s:o}", "reason", "changed", "breakpoint", describe(adapter, breakpoint)));
}

void dap_on_logged(struct adapter *adapter, const struct rpc_breakpoint_logged *event)
{
    const struct dap_breakpoint *breakpoint = find_in_all(adapter, event->breakpoint_id);
    if (!breakpoint || !breakpoint->message)
        return;
    auto_arena arena = {0};
    const struct value *values = values_from_wire(event->values, event->values_count, &arena);
    g_auto(GStrv) parts = split_message(breakpoint->message);
    g_autoptr(GString) line = g_string_new(NULL);
    for (size_t i = 0; parts[i]; i++) {
        if (i % 2 && i / 2 < event->values_count)
            text_append_value(line, &values[i / 2]);
        else
            append(line, parts[i]);
    }
    append(line, "\n");
    dap_send_event(adapter, "output", json_pack("{s:s, s:o}", "category", "console", "output", dap_text(line->str)));
}

const char *dap_breakpoint_reason(struct adapter *adapter, uint64_t id)
{
    if (id == adapter->entry_breakpoint)
        return "entry";
    if (find_in(g_hash_table_lookup(adapter->breakpoints, DATA), id))
        return "data breakpoint";
    return find_in(g_hash_table_lookup(adapter->breakpoints, FUNCTIONS), id) ? "function breakpoint" : "breakpoint";
}
