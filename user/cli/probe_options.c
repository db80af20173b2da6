#include "cli/probe_options.h"

static bool add_features(const struct probe_request *request, const char *text, unsigned *features, GError **error)
{
    auto_ptr(probe_spec) spec = probe_spec_parse(text, error);
    if (!spec)
        return false;
    if (request->action == BREAKPOINT_HISTOGRAM && (spec->kind == PROBE_USDT || spec->kind == PROBE_LINE))
        return fail(error, STATUS_USAGE, "'%s' is a point, which has no duration; use --count", spec->text);
    *features |= request->action == BREAKPOINT_COUNT && !spec->condition ? ENGINE_COUNTS : ENGINE_PROBES;
    if (request->action == BREAKPOINT_HISTOGRAM)
        *features |= ENGINE_HISTOGRAMS;
    if (spec->kind == PROBE_JIT || request->stack)
        *features |= ENGINE_JIT;
    return true;
}

struct engine *probe_options_open(const struct probe_options *options, const struct target *target,
                                  struct engine_options engine_options, char *const *probes, size_t count,
                                  GError **error)
{
    for (size_t i = 0; i < count; i++) {
        if (!add_features(&options->request, probes[i], &engine_options.features, error))
            return NULL;
    }
    engine_options.buffer_size = options->buffer_size;
    engine_options.max_rate = options->max_rate;
    /* The DWARF of a whole machine's binaries can take gigabytes. */
    engine_options.source_lines = !options->no_lines && (options->lines || !(target->all || target->cgroups));
    auto_ptr(engine) engine = target_open(target, engine_options, error);
    for (size_t i = 0; engine && i < count; i++) {
        struct probe_request request = options->request;
        request.text = probes[i];
        if (!engine_add_probe(engine, &request, error))
            return NULL;
    }
    return g_steal_pointer(&engine);
}
