/* Stops at signals, which an editor offers as exception filters. */
#include "dap/adapter.h"
#include "service/inquiries.h"

#define FILTER "fatal"

json_t *dap_exception_filters(void)
{
    return json_pack("[{s:s, s:s, s:s}]", "filter", FILTER, "label", "All fatal signals", "description",
                     "Not only crashes, but also signals from elsewhere. This keeps all threads under ptrace.");
}

void dap_review_catch(struct adapter *adapter)
{
    if (!adapter->is_configured)
        return;
    /* Where snag cannot do this, the filter is the way to a stop at a crash. */
    if (!adapter->has_asked_for_crashes)
        client_add_unnumbered(adapter->client, CRASHES, NULL);
    adapter->has_asked_for_crashes = true;
    g_autoptr(GError) why = NULL;
    if (adapter->wants_fatal_signals && !adapter->fatal_breakpoint)
        adapter->fatal_breakpoint = client_add_unnumbered(adapter->client, FATAL_SIGNALS, &why);
    if (why)
        dap_alert(adapter, why->message);
}

bool dap_set_exception_breakpoints(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const json_t *names = json_object_get(request->arguments, "filters");
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (g_strcmp0(json_string_value(json_array_get(names, i)), FILTER) != 0)
            return fail(error, STATUS_INVALID_ARGUMENT,
                        "snag's only filter is " FILTER "; for C++ exceptions, break on the function __cxa_throw");
    }
    if (!json_array_size(names) && adapter->fatal_breakpoint) {
        struct rpc_remove_breakpoint remove = {adapter->fatal_breakpoint};
        client_run(adapter->client, (struct rpc_call){RPC_CALL_REMOVE_BREAKPOINT, {&remove}}, NULL);
        adapter->fatal_breakpoint = 0;
    }
    adapter->wants_fatal_signals = json_array_size(names);
    dap_review_catch(adapter);
    return true;
}

bool dap_exception_info(struct adapter *adapter, struct dap_request *request, GError **error)
{
    const struct rpc_invocation *thread = dap_find_thread(adapter, request, error);
    if (!thread)
        return false;
    const struct stopped_thread *stopped =
        g_hash_table_lookup(adapter->stopped, GSIZE_TO_POINTER(thread->invocation_id));
    if (!stopped || !stopped->signal)
        return fail(error, STATUS_FAILED_PRECONDITION, "thread %d has not stopped at a signal", thread->tid);
    json_object_update_new(request->body, json_pack("{s:o, s:o, s:s}", "exceptionId", dap_text(stopped->signal),
                                                    "description", dap_text(stopped->cause), "breakMode", "unhandled"));
    return true;
}
