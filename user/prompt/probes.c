/* The commands that put breakpoints and the sampling timer on the target. */
#include <string.h>

#include "base/log.h"
#include "capture/reader.h"
#include "output/output.h"
#include "prompt/formats.h"
#include "prompt/show.h"
#include "service/inquiries.h"

/* A probe that starts with a bare line number means the file of the selected frame. */
static char *complete_probe(struct debugger *debugger, const char *text, struct arena *arena, GError **error)
{
    size_t digits = strspn(text, "0123456789");
    if (!digits || (text[digits] && !g_ascii_isspace(text[digits])))
        return g_strdup(text);
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, NULL);
    const char *file = thread ? thread->frames[debugger->frame].file : NULL;
    if (!file)
        error_set(error, STATUS_FAILED_PRECONDITION, "no source file is selected; write FILE:%s", text);
    return file ? g_strconcat(file, ":", text, NULL) : NULL;
}

/* Gives its id, or 0. */
static uint64_t add_breakpoint(struct debugger *debugger, const char *text, struct rpc_add_breakpoint add,
                               struct arena *arena, GError **error)
{
    g_autofree char *probe = complete_probe(debugger, text, arena, error);
    if (!probe)
        return 0;
    add.probe = probe;
    add.must_resolve = true;
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, arena, error);
    if (!reply)
        return 0;
    const struct rpc_breakpoint *added = reply->add_breakpoint_reply->breakpoint;
    if (!added->context_ids_count)
        g_hash_table_insert(debugger->pending, GSIZE_TO_POINTER(added->breakpoint_id), g_steal_pointer(&probe));
    show_breakpoint(debugger, added);
    return added->breakpoint_id;
}

void debugger_warn_of_pending(const struct debugger *debugger)
{
    g_autoptr(GList) probes = g_hash_table_get_values(debugger->pending);
    for (GList *link = probes; link; link = link->next)
        log_warning("the breakpoint '%s' never matched any code; snag list shows what there is", (char *)link->data);
}

bool debug_break(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_breakpoint(debugger, argument, (struct rpc_add_breakpoint){0}, arena, error);
}

bool debug_tbreak(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_breakpoint(debugger, argument, (struct rpc_add_breakpoint){.one_shot = true}, arena, error);
}

static bool add_watch(struct debugger *debugger, const char *kind, const char *argument, struct arena *arena,
                      GError **error)
{
    if (!debugger_take_word(&argument, "-l"))
        debugger_take_word(&argument, "-location");
    const char *condition = strstr(argument, " if ") ?: argument + strlen(argument);
    const char *watched = arena_copy(arena, argument, condition - argument);
    struct rpc_evaluate scope;
    if (!debugger_scope(debugger, &scope, arena, error) ||
        (scope.invocation_id && !(watched = client_make_watchable(debugger->client, scope, watched, arena, error))))
        return false;
    g_autofree char *probe = g_strconcat(kind, watched, condition, NULL);
    return debug_break(debugger, probe, arena, error);
}

bool debug_watch(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_watch(debugger, "watch:", argument, arena, error);
}

bool debug_rwatch(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_watch(debugger, "rwatch:", argument, arena, error);
}

/* `text` is what follows the format: nothing, or a comma and a list. Gives a new array of expressions. */
static GPtrArray *parse_logged(const char *text, GError **error)
{
    g_autoptr(GPtrArray) expressions = g_ptr_array_new_with_free_func(g_free);
    text += strspn(text, " \t");
    if (*text && *text != ',') {
        error_set(error, STATUS_INVALID_ARGUMENT, "a comma must follow the format");
        return NULL;
    }
    for (text = *text ? text + 1 : NULL; text;) {
        const char *start = text;
        auto_ptr(expr) expr = expr_parse_item(&text, error);
        if (!expr)
            return NULL;
        g_ptr_array_add(expressions, g_strstrip(g_strndup(start, text ? (size_t)(text - 1 - start) : strlen(start))));
    }
    return g_steal_pointer(&expressions);
}

bool debug_dprintf(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    g_auto(GStrv) parts = g_regex_split_simple("^(.+?)\\s*,\\s*\"((?:[^\"\\\\]|\\\\.)*+)\"", argument, G_REGEX_RAW, 0);
    if (!parts || g_strv_length(parts) < 3)
        return fail(error, STATUS_INVALID_ARGUMENT, "write dprintf PROBE,\"FORMAT\",EXPRESSION...");
    g_autofree char *format = g_strcompress(parts[2]);
    g_autoptr(GPtrArray) logged = parse_logged(parts[3] ?: "", error);
    size_t count;
    if (!logged || !format_check(format, &count, error))
        return false;
    if (count != logged->len)
        return fail(error, STATUS_INVALID_ARGUMENT, "the format takes %zu values, and %u follow it", count,
                    logged->len);
    struct rpc_add_breakpoint add = {.logs = true, .logged = (const char **)logged->pdata, .logged_count = count};
    uint64_t id = add_breakpoint(debugger, parts[1], add, arena, error);
    if (id)
        g_hash_table_insert(debugger->log_formats, GSIZE_TO_POINTER(id), g_steal_pointer(&format));
    return id;
}

static const struct rpc_list_breakpoints_reply *list_breakpoints(struct debugger *debugger, struct arena *arena,
                                                                 GError **error)
{
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_LIST_BREAKPOINTS}, arena, error);
    return reply ? reply->list_breakpoints_reply : NULL;
}

static bool remove_breakpoint(struct debugger *debugger, uint64_t id, GError **error)
{
    struct rpc_remove_breakpoint remove = {id};
    if (!client_run(debugger->client, (struct rpc_call){RPC_CALL_REMOVE_BREAKPOINT, {&remove}}, error))
        return false;
    g_hash_table_remove(debugger->pending, GSIZE_TO_POINTER(id));
    debugger_drop_hits(debugger, id);
    return true;
}

/* A new array of the numbers in the text, or without any of all breakpoints'. */
static GArray *chosen_breakpoints(struct debugger *debugger, const char *text, struct arena *arena, GError **error)
{
    g_autoptr(GArray) ids = debugger_parse_numbers(text, "a breakpoint's number", G_MAXUINT64, error);
    if (!ids || ids->len)
        return g_steal_pointer(&ids);
    const struct rpc_list_breakpoints_reply *list = list_breakpoints(debugger, arena, error);
    for (size_t i = 0; list && i < list->breakpoints_count; i++)
        g_array_append_val(ids, list->breakpoints[i].breakpoint_id);
    return list ? g_steal_pointer(&ids) : NULL;
}

bool debug_delete(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    g_autoptr(GArray) ids = chosen_breakpoints(debugger, argument, arena, error);
    for (size_t i = 0; ids && i < ids->len; i++) {
        if (!remove_breakpoint(debugger, g_array_index(ids, uint64_t, i), error))
            return false;
    }
    return ids;
}

static bool change_breakpoint(struct debugger *debugger, struct rpc_change_breakpoint change, struct arena *arena,
                              GError **error)
{
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_CHANGE_BREAKPOINT, {&change}}, arena, error);
    if (!reply)
        return false;
    if (change.change == RPC_BREAKPOINT_CHANGE_DISABLE)
        debugger_drop_hits(debugger, change.breakpoint_id);
    show_breakpoint(debugger, reply->change_breakpoint_reply->breakpoint);
    return true;
}

static bool change_each(struct debugger *debugger, const char *text, enum rpc_breakpoint_change how,
                        struct arena *arena, GError **error)
{
    g_autoptr(GArray) ids = chosen_breakpoints(debugger, text, arena, error);
    for (size_t i = 0; ids && i < ids->len; i++) {
        struct rpc_change_breakpoint change = {.breakpoint_id = g_array_index(ids, uint64_t, i), .change = how};
        if (!change_breakpoint(debugger, change, arena, error))
            return false;
    }
    return ids;
}

bool debug_enable(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return change_each(debugger, argument, RPC_BREAKPOINT_CHANGE_ENABLE, arena, error);
}

bool debug_disable(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return change_each(debugger, argument, RPC_BREAKPOINT_CHANGE_DISABLE, arena, error);
}

/* Moves `*text` past the number and the blanks after it. */
static bool take_breakpoint_number(const char **text, uint64_t *id, GError **error)
{
    g_autofree char *word = g_strndup(*text, strcspn(*text, " \t"));
    return debugger_take_word(text, word) &&
           debugger_parse_number(word, "a breakpoint's number", G_MAXUINT64, id, error);
}

bool debug_condition(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct rpc_change_breakpoint change = {.change = RPC_BREAKPOINT_CHANGE_CONDITION, .condition = argument};
    return take_breakpoint_number(&change.condition, &change.breakpoint_id, error) &&
           change_breakpoint(debugger, change, arena, error);
}

bool debug_ignore(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct rpc_change_breakpoint change = {.change = RPC_BREAKPOINT_CHANGE_IGNORE};
    return take_breakpoint_number(&argument, &change.breakpoint_id, error) &&
           debugger_parse_number(argument, "a count of hits", G_MAXINT64, &change.ignore_count, error) &&
           change_breakpoint(debugger, change, arena, error);
}

bool debug_info_breakpoints(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                            GError **error)
{
    const struct rpc_list_breakpoints_reply *list = list_breakpoints(debugger, arena, error);
    for (size_t i = 0; list && i < list->breakpoints_count; i++)
        show_breakpoint(debugger, &list->breakpoints[i]);
    if (list && !list->breakpoints_count)
        show_note(debugger, "No breakpoints");
    return list;
}

bool debug_profile_start(struct debugger *debugger, const char *argument, struct arena *arena G_GNUC_UNUSED,
                         GError **error)
{
    uint64_t hertz = 0;
    if (*argument && !debugger_parse_number(argument, "a frequency", G_MAXINT, &hertz, error))
        return false;
    struct rpc_start_profiling start = {hertz};
    return client_run(debugger->client, (struct rpc_call){RPC_CALL_START_PROFILING, {&start}}, error);
}

bool debug_profile_stop(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    const char *path = *argument ? argument : DEFAULT_CAPTURE;
    struct output_options options = {.format = output_format_of_path(path, FORMAT_CAPTURE), .path = path};
    /* The file comes first, so that a wrong path does not cost the profile. */
    auto_ptr(event_sink) sink = output_open(&options, error);
    const struct rpc_reply *reply =
        sink ? client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_STOP_PROFILING}, arena, error) : NULL;
    if (!reply)
        return false;
    const struct rpc_stop_profiling_reply *profile = reply->stop_profiling_reply;
    FILE *capture = fmemopen((void *)profile->capture, profile->capture_count, "rb");
    if (!capture)
        return fail_errno(error, "cannot read the profile");
    bool is_written = capture_replay(capture, "the profile", sink, &(enum capture_state){0}, error);
    fclose(capture);
    if (is_written)
        show_profile(debugger, path, profile->sample_count);
    return is_written;
}
