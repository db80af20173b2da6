#include <inttypes.h>

#include "base/log.h"
#include "output/file.h"
#include "output/output.h"

static void log_incomplete_stacks(const struct summary_event *summary)
{
    g_autoptr(GString) reasons = g_string_new(NULL);
    uint64_t incomplete = 0;
    for (size_t i = 0; i < summary->incomplete_count; i++) {
        const struct tally *reason = &summary->incomplete[i];
        if (reason->count)
            g_string_append_printf(reasons, "%s%s: %" PRIu64, incomplete ? ", " : "", reason->what, reason->count);
        incomplete += reason->count;
    }
    if (!incomplete)
        return;
    bool is_weighted = summary->weight && summary->weight != summary->stacks;
    double share = is_weighted ? (double)summary->incomplete_weight / summary->weight
                               : (double)incomplete / MAX(summary->stacks, incomplete);
    log_note("%" PRIu64 " of %" PRIu64 " stacks (%.1f%%%s) are incomplete (%s)", incomplete, summary->stacks,
             100 * share, is_weighted ? " of the weight" : "", reasons->str);
}

void output_log_summary(const struct summary_event *summary, const char *noun, const char *path)
{
    for (size_t i = 0; i < summary->trouble_count; i++) {
        if (summary->troubles[i].count)
            log_warning("%s: %" PRIu64, summary->troubles[i].what, summary->troubles[i].count);
    }
    log_incomplete_stacks(summary);
    int noun_length = strlen(noun) - (summary->events == 1 && g_str_has_suffix(noun, "s"));
    bool has_file = !output_path_is_stdout(path);
    log_note("%" PRIu64 " %.*s, %" PRIu64 " lost%s%s", summary->events, noun_length, noun, summary->lost,
             has_file ? ", written to " : "", has_file ? path : "");
}
