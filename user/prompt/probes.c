/* The commands that put breakpoints and the sampling timer on the target. */
#include <string.h>

#include "base/log.h"
#include "capture/reader.h"
#include "output/output.h"
#include "prompt/show.h"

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

static bool add_breakpoint(struct debugger *debugger, const char *text, bool one_shot, struct arena *arena,
                           GError **error)
{
    g_autofree char *probe = complete_probe(debugger, text, arena, error);
    if (!probe)
        return false;
    struct rpc_add_breakpoint add = {.probe = probe, .one_shot = one_shot, .must_resolve = true};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_ADD_BREAKPOINT, {&add}}, arena, error);
    if (!reply)
        return false;
    const struct rpc_breakpoint *added = reply->add_breakpoint_reply->breakpoint;
    if (!added->context_ids_count)
        g_hash_table_insert(debugger->pending, GSIZE_TO_POINTER(added->breakpoint_id), g_steal_pointer(&probe));
    show_breakpoint(debugger, added);
    return true;
}

void debugger_warn_of_pending(const struct debugger *debugger)
{
    g_autoptr(GList) probes = g_hash_table_get_values(debugger->pending);
    for (GList *link = probes; link; link = link->next)
        log_warning("the breakpoint '%s' never matched any code; snag list shows what there is", (char *)link->data);
}

bool debug_break(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_breakpoint(debugger, argument, false, arena, error);
}

bool debug_tbreak(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return add_breakpoint(debugger, argument, true, arena, error);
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

static bool remove_all_breakpoints(struct debugger *debugger, struct arena *arena, GError **error)
{
    const struct rpc_list_breakpoints_reply *list = list_breakpoints(debugger, arena, error);
    for (size_t i = 0; list && i < list->breakpoints_count; i++) {
        if (!remove_breakpoint(debugger, list->breakpoints[i].breakpoint_id, error))
            return false;
    }
    return list;
}

bool debug_delete(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    if (!*argument)
        return remove_all_breakpoints(debugger, arena, error);
    g_auto(GStrv) words = g_strsplit_set(argument, " \t,", -1);
    for (char **word = words; *word; word++) {
        uint64_t id;
        if (**word && !(debugger_parse_number(*word, "a breakpoint's number", G_MAXUINT64, &id, error) &&
                        remove_breakpoint(debugger, id, error)))
            return false;
    }
    return true;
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
