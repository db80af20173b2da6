#include "output/tally_sums.h"

struct tally_sums tally_sums_create(void)
{
    return (struct tally_sums){g_array_new(FALSE, FALSE, sizeof(struct tally)),
                               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

void tally_sums_destroy(struct tally_sums *tallies)
{
    g_array_unref(tallies->sums);
    g_hash_table_unref(tallies->positions);
}

void tally_sums_clear(struct tally_sums *tallies)
{
    g_array_set_size(tallies->sums, 0);
    g_hash_table_remove_all(tallies->positions);
}

static struct tally *find(const struct tally_sums *tallies, const char *what)
{
    size_t position = GPOINTER_TO_SIZE(g_hash_table_lookup(tallies->positions, what));
    return position ? &g_array_index(tallies->sums, struct tally, position - 1) : NULL;
}

void tally_sums_add(struct tally_sums *tallies, const struct tally *added, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct tally *known = find(tallies, added[i].what);
        if (known) {
            known->count += added[i].count;
        } else {
            char *what = g_strdup(added[i].what);
            g_array_append_vals(tallies->sums, &(struct tally){what, added[i].count}, 1);
            g_hash_table_insert(tallies->positions, what, GSIZE_TO_POINTER(tallies->sums->len));
        }
    }
}

uint64_t tally_sums_count(const struct tally_sums *tallies, const char *what)
{
    const struct tally *known = find(tallies, what);
    return known ? known->count : 0;
}

void tally_sums_show(struct summary_event *summary, const struct tally_sums *incomplete,
                     const struct tally_sums *troubles)
{
    summary->incomplete = (const void *)incomplete->sums->data;
    summary->incomplete_count = incomplete->sums->len;
    summary->troubles = (const void *)troubles->sums->data;
    summary->trouble_count = troubles->sums->len;
}
