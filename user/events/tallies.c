#include "events/tallies.h"

struct tallies {
    struct summary_event summary;
    GArray *incomplete, *troubles; /* struct tally */
};

struct tallies *tallies_create(void)
{
    struct tallies *tallies = g_new0(struct tallies, 1);
    tallies->incomplete = g_array_new(FALSE, FALSE, sizeof(struct tally));
    tallies->troubles = g_array_new(FALSE, FALSE, sizeof(struct tally));
    return tallies;
}

void tallies_destroy(struct tallies *tallies)
{
    g_array_unref(tallies->incomplete);
    g_array_unref(tallies->troubles);
    g_free(tallies);
}

static void add(GArray *tallies, const char *what, uint64_t count)
{
    for (size_t i = 0; i < tallies->len; i++) {
        struct tally *tally = &g_array_index(tallies, struct tally, i);
        if (!strcmp(tally->what, what)) {
            tally->count += count;
            return;
        }
    }
    if (count)
        g_array_append_vals(tallies, &(struct tally){what, count}, 1);
}

void tally_trouble(struct tallies *tallies, const char *what, uint64_t count)
{
    add(tallies->troubles, what, count);
}

void tally_stack(struct tallies *tallies, const char *reason)
{
    tallies->summary.stacks++;
    if (reason)
        add(tallies->incomplete, reason, 1);
}

void tally_weight(struct tallies *tallies, const struct event *event)
{
    summary_weigh(&tallies->summary, event);
}

void tally_events(struct tallies *tallies, uint64_t count)
{
    tallies->summary.events += count;
}

void tally_lost(struct tallies *tallies, uint64_t count)
{
    tallies->summary.lost += count;
}

const struct summary_event *tallies_summary(struct tallies *tallies)
{
    tallies->summary.incomplete = (const struct tally *)tallies->incomplete->data;
    tallies->summary.incomplete_count = tallies->incomplete->len;
    tallies->summary.troubles = (const struct tally *)tallies->troubles->data;
    tallies->summary.trouble_count = tallies->troubles->len;
    return &tallies->summary;
}

void tallies_reset(struct tallies *tallies)
{
    tallies->summary = (struct summary_event){0};
    g_array_set_size(tallies->incomplete, 0);
    g_array_set_size(tallies->troubles, 0);
}
