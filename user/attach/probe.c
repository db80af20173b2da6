#include "attach/probe.h"

struct probe *probe_create(uint64_t id, uint32_t index, const struct probe_request *request)
{
    struct probe *probe = g_new(struct probe, 1);
    *probe = (struct probe){.request = *request,
                            .index = index,
                            .installations = g_ptr_array_new(),
                            .searched = g_ptr_array_new_with_free_func((GDestroyNotify)binary_unref)};
    breakpoint_init(&probe->breakpoint, id, request->text, request->action);
    probe->request.text = probe->breakpoint.text;
    probe->request.plan.values =
        (request->action == BREAKPOINT_LOG || request->action == BREAKPOINT_STOP) && request->plan.span != SPAN_END;
    probe->request.plan.stops = request->action == BREAKPOINT_STOP;
    return probe;
}

void probe_destroy(struct probe *probe)
{
    g_ptr_array_unref(probe->installations);
    g_ptr_array_unref(probe->searched);
    g_clear_pointer(&probe->named_file, binary_unref);
    g_clear_pointer(&probe->spec, probe_spec_destroy);
    g_clear_error(&probe->refusal);
    g_strfreev(probe->missing_names);
    g_free(probe->path);
    breakpoint_deinit(&probe->breakpoint);
    g_free(probe);
}

void probe_note_resolved(struct probe *probe, struct context *context, struct module *module, const struct plan *plan)
{
    breakpoint_resolve(&probe->breakpoint, context);
    if (probe->request.on_resolved)
        probe->request.on_resolved(probe->request.user, &probe->breakpoint, context, module, plan);
}

void probe_note_refusal(struct probe *probe, GError *error)
{
    /* A process that has gone is no fault of the probe's. */
    if (probe->refusal || error->code == STATUS_NOT_FOUND)
        g_error_free(error);
    else
        probe->refusal = error;
}

bool probe_explain_absence(const struct probe *probe, GError **error)
{
    static const char *const nouns[] = {[PROBE_FUNCTION] = "function",
                                        [PROBE_LINE] = "code for that line of",
                                        [PROBE_USDT] = "USDT probe",
                                        [PROBE_JIT] = "JIT function"};
    const struct probe_spec *spec = probe->spec;
    if (!error)
        return false;
    if (spec->kind == PROBE_JIT)
        return fail(error, STATUS_NOT_FOUND, "no JIT function '%s' was registered; snag jit lists them", spec->name);
    if (spec->kind == PROBE_PYTHON)
        return fail(error, STATUS_NOT_FOUND, "no CPython of the target defined %s; write py:MODULE.FUNCTION",
                    spec->name);
    if (spec->kind > PROBE_PYTHON)
        return fail(error, STATUS_NOT_FOUND, "no process of the target had '%s'", spec->name);
    if (probe->request.plan.heap)
        return fail(error, STATUS_NOT_FOUND,
                    "the target has no malloc and free, nor those of jemalloc, tcmalloc or mimalloc, that have names");
    if (spec->module && !probe->searched->len)
        return fail(error, STATUS_NOT_FOUND,
                    "'%s' never resolved: no module %s was loaded; snag list shows the modules", spec->text,
                    spec->module);
    g_autofree char *nearest =
        probe_nearest_names(spec, (struct binary *const *)probe->searched->pdata, probe->searched->len);
    const char *remedy = spec->module ? "snag list shows what can be probed"
                                      : "see snag list, or write MODULE:NAME to wait for a library";
    return fail(error, STATUS_NOT_FOUND, "no %s '%s' in %s%s%s%s; %s", nouns[spec->kind], spec->name,
                spec->module ? spec->module : "the target", nearest ? " (nearest: " : "", nearest ? nearest : "",
                nearest ? ")" : "", remedy);
}
