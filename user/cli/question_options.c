#include "cli/question_options.h"

#include "symbols/contents.h"

void question_options_deinit(struct question_options *options)
{
    question_deinit(&options->question);
}

bool option_expressions(const char *text, void *destination, GError **error)
{
    return question_add_list(destination, text, error);
}

static bool set_amount(struct question_options *options, const char *text, GError **error)
{
    if (options->question.amount)
        return fail(error, STATUS_USAGE, "one value is added up in a run, and a histogram has its sum too");
    options->question.amount = expr_parse(text, error);
    return options->question.amount;
}

bool option_sum(const char *text, void *destination, GError **error)
{
    ((struct question_options *)destination)->sum = true;
    return set_amount(destination, text, error);
}

bool option_histogram(const char *text, void *destination, GError **error)
{
    ((struct question_options *)destination)->histogram = true;
    return set_amount(destination, text ?: "duration", error);
}

bool option_match(const char *text, void *destination, GError **error)
{
    struct expr **matches = ((struct question_options *)destination)->question.matches;
    const char *rest = text;
    if (matches[0])
        return fail(error, STATUS_USAGE, "it is given twice; a span's ends are paired by one value");
    matches[0] = expr_parse_item(&rest, error);
    rest = rest ?: text;
    matches[1] = matches[0] ? expr_parse_item(&rest, error) : NULL;
    if (matches[1] && rest)
        return fail(error, STATUS_USAGE, "give one expression for both ends of a span, or one for each");
    return matches[1];
}

bool option_raw(const char *text G_GNUC_UNUSED, void *destination G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    contents_show_members();
    return true;
}

static bool check_totals(const struct question_options *options, const struct probe_options *probes, GError **error)
{
    const struct question *question = &options->question;
    if (options->count && options->histogram)
        return fail(error, STATUS_USAGE, "--hist counts too; leave out --count");
    if (probes->request.stack)
        return fail(error, STATUS_USAGE,
                    "totals keep no stacks; use --by caller, or snag record -e PROBE to count by stack");
    if (question->prints->len)
        return fail(error, STATUS_USAGE, "--print is for single calls; totals take --by");
    if (probes->request.plan.returns && !options->histogram && !question_awaits_end(question, true))
        return fail(error, STATUS_USAGE, "-r shows single returns; for totals use --hist, or --by retval");
    return question->keys->len <= MAX_KEY_PARTS ||
           fail(error, STATUS_USAGE, "--by takes at most %d keys", MAX_KEY_PARTS);
}

static bool check_spans(const struct question *question, const struct probe_options *probes, GError **error)
{
    if (question->matches[0] && !probes->until)
        return fail(error, STATUS_USAGE, "--match pairs the ends of a span; add --until PROBE");
    return !probes->until || !probes->request.plan.fast_returns ||
           fail(error, STATUS_USAGE, "a span ends at --until, and not at a return; leave out --fast-returns");
}

bool question_options_apply(struct question_options *options, struct probe_options *probes, GError **error)
{
    struct question *question = &options->question;
    struct probe_request *request = &probes->request;
    bool has_totals = options->count || question_has_groups(question);
    if ((has_totals && !check_totals(options, probes, error)) || !check_spans(question, probes, error))
        return false;
    if (!has_totals && probes->interval_ns)
        return fail(error, STATUS_USAGE, "--interval is for totals; add --count, --by, --sum or --hist");
    /* What is counted are the spans that have ended, and those have a duration. */
    if (probes->until && has_totals && !question_has_groups(question))
        question->amount = expr_parse("duration", NULL);
    request->action = options->histogram ? BREAKPOINT_HISTOGRAM : has_totals ? BREAKPOINT_COUNT : BREAKPOINT_LOG;
    request->plan.returns = !has_totals && !probes->until && (request->plan.returns || request->plan.fast_returns);
    if (probes->until) {
        g_autoptr(GPtrArray) ends = g_ptr_array_copy(probes->until, NULL, NULL);
        g_ptr_array_add(ends, NULL);
        question->until = g_strjoinv(" or ", (char **)ends->pdata);
    }
    request->plan.span = probes->until ? SPAN_START : SPAN_NONE;
    if (question_has_groups(question) || question->prints->len || probes->until)
        request->plan.question = question;
    return true;
}
