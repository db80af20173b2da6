#include "cli/probe_options.h"

#include "proc/proc.h"

static unsigned features_of_question(const struct question *question)
{
    if (!question)
        return 0;
    unsigned of_amount = question_is_only_duration(question) ? ENGINE_DURATIONS : ENGINE_AMOUNTS;
    return (question->amount ? of_amount : 0) | (question->keys->len ? ENGINE_KEYS : 0) |
           (question_names_caller(question) ? ENGINE_JIT : 0);
}

static bool add_features(struct probe_options *options, const char *text, unsigned *features, GError **error)
{
    const struct probe_request *request = &options->request;
    const struct question *question = request->plan.question;
    auto_ptr(probe_spec) spec = probe_spec_parse(text, error);
    if (!spec)
        return false;
    bool is_point = !probe_kind_has_returns(spec->kind) && spec->kind != PROBE_JIT;
    if (is_point && !options->until && question_awaits_end(question, false))
        return fail(error, STATUS_USAGE,
                    "'%s' is a point, which has no duration and no result; use --count, or time a span with --until",
                    spec->text);
    bool has_end = options->until || question_awaits_end(question, probe_kind_has_returns(spec->kind));
    options->has_ends |= has_end || request->plan.returns;
    /* Most keys need no interpreter, and it is loaded for those that do. */
    bool is_simple =
        request->action != BREAKPOINT_LOG && request->action != BREAKPOINT_SAMPLE && !spec->condition && !has_end;
    *features |= spec->kind >= PROBE_SYSTEM_CALL ? ENGINE_EVENTS : is_simple ? ENGINE_COUNTS : ENGINE_PROBES;
    *features |= features_of_question(question);
    if (request->action == BREAKPOINT_HISTOGRAM)
        *features |= ENGINE_HISTOGRAMS;
    if (spec->kind == PROBE_JIT || spec->kind == PROBE_PYTHON || request->stack)
        *features |= ENGINE_JIT;
    return true;
}

/* A span's end is added last, so that it fires first at a place that also starts a span. */
static bool add_probes(struct engine *engine, const struct probe_options *options, char *const *probes, size_t count,
                       GError **error)
{
    struct probe_request request = options->request;
    for (size_t i = 0; i < count; i++) {
        request.text = probes[i];
        if (!engine_add_probe(engine, &request, error))
            return false;
    }
    request.plan.span = SPAN_END;
    for (size_t i = 0; options->until && i < options->until->len; i++) {
        request.text = options->until->pdata[i];
        if (!engine_add_probe(engine, &request, error))
            return false;
    }
    return true;
}

static bool have_all_ended(struct engine *engine)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine_registry(engine));
    for (size_t i = 0; i < contexts->len; i++) {
        if (!proc_has_ended(context_live_thread(contexts->pdata[i])))
            return false;
    }
    return true;
}

struct engine *probe_options_open(struct probe_options *options, const struct target *target,
                                  struct engine_options engine_options, char *const *probes, size_t count,
                                  GError **error)
{
    for (size_t i = 0; i < count + (options->until ? options->until->len : 0); i++) {
        if (!add_features(options, i < count ? probes[i] : options->until->pdata[i - count], &engine_options.features,
                          error))
            return NULL;
    }
    engine_options.buffer_size = options->buffer_size;
    engine_options.max_rate = options->max_rate;
    engine_options.interval_ns = options->interval_ns;
    /* The DWARF of a whole machine's binaries can take gigabytes. */
    engine_options.source_lines = !options->no_lines && (options->lines || !(target->all || target->cgroups));
    auto_ptr(engine) engine = target_open(target, engine_options, error);
    if (!engine)
        return NULL;
    if (add_probes(engine, options, probes, count, error))
        return g_steal_pointer(&engine);
    /* A process that has ended has no functions, and that is not the probe's fault. */
    if ((target->pids || target->tids) && have_all_ended(engine)) {
        g_clear_error(error);
        error_set(error, STATUS_NOT_FOUND, "the target ended before snag had attached");
    }
    return NULL;
}
