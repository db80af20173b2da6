#include "top/ranking.h"

#include <string.h>

#include "output/pair_map.h"
#include "output/source_names.h"

const char *const grouping_names[] = {"function", "process", "cgroup", NULL};
const char *const ordering_names[] = {"self", "total", "name", NULL};

struct step {
    const struct call_label *label;
    struct ranked_row *row; /* which the frame counts for; or NULL */
    /* With a chain: the row of the innermost call of its first function, at this frame or further out; or NULL. */
    struct ranked_row *caller;
};

/* A walk through the trees of a window. */
struct walk {
    struct ranking *ranking;
    const GPtrArray *chain;
    size_t chain_length;
    GHashTable *rows; /* by their subjects; it owns them */
    const struct slice *slice;
    struct pair_map rows_by_label; /* within that slice, by group and label */
    const char *group;
    GArray *path; /* struct step: the process, and then the frames from the outermost */
};

struct subject *subject_copy(const struct subject *subject)
{
    struct subject *copy =
        g_malloc(sizeof *copy + strlen(subject->group) + strlen(subject->home) + strlen(subject->function) + 3);
    *copy = *subject;
    char *next = (char *)(copy + 1);
    const char **strings[] = {&copy->group, &copy->home, &copy->function};
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++) {
        char *end = g_stpcpy(next, *strings[i]);
        *strings[i] = next;
        next = end + 1;
    }
    return copy;
}

static int compare_subjects(const struct subject *a, const struct subject *b)
{
    int order = strcmp(a->function, b->function) ?: strcmp(a->home, b->home);
    order = order ?: strcmp(a->group, b->group);
    order = order ?: (int)a->kind - (int)b->kind;
    return order ?: (int)a->language - (int)b->language;
}

bool subject_equal(const struct subject *a, const struct subject *b)
{
    return !compare_subjects(a, b);
}

static guint hash_subject(const void *key)
{
    const struct subject *subject = key;
    return (g_str_hash(subject->function) * 31 + g_str_hash(subject->home)) * 31 + g_str_hash(subject->group);
}

static gboolean keys_equal(const void *a, const void *b)
{
    return subject_equal(a, b);
}

static struct subject subject_of(const struct walk *walk, const struct call_label *label)
{
    if (label->is_thread)
        return (struct subject){walk->group, "", "[no caller]", FRAME_TRUNCATED, LANGUAGE_NONE};
    return (struct subject){walk->group, label->home, label->name, label->kind, label->language};
}

static struct ranked_row *row_of(struct walk *walk, const struct call_label *label)
{
    void **slot = pair_map_slot(&walk->rows_by_label, (uintptr_t)walk->group, label->id);
    if (*slot)
        return *slot;
    struct ranked_row row = {subject_of(walk, label), label->module, .is_at_home_in_file = label->is_at_home_in_file,
                             .is_root = label->is_thread};
    *slot = g_hash_table_lookup(walk->rows, &row.subject);
    if (!*slot)
        g_hash_table_add(walk->rows, *slot = g_memdup2(&row, sizeof row));
    return *slot;
}

static const char *group_of(const struct walk *walk, const struct slice_process *process)
{
    if (walk->ranking->grouping == GROUP_BY_FUNCTION)
        return "";
    if (walk->ranking->grouping == GROUP_BY_CGROUP)
        return g_string_chunk_insert_const(walk->ranking->groups, *process->cgroup ? process->cgroup : "[unknown]");
    g_autofree char *name = g_strdup_printf("%d %s", process->pid, process->name);
    return g_string_chunk_insert_const(walk->ranking->groups, name);
}

/* Counted from the innermost frame of the path. */
static struct step *step_at(const struct walk *walk, size_t outward)
{
    return &g_array_index(walk->path, struct step, walk->path->len - 1 - outward);
}

/* Whether the path ends in the first `length` functions of the chain, and has a caller for them. */
static bool path_ends_in_chain(const struct walk *walk, size_t length)
{
    if (walk->path->len <= length)
        return false;
    for (size_t i = 0; i < length; i++) {
        struct subject subject = subject_of(walk, step_at(walk, i)->label);
        if (!subject_equal(&subject, walk->chain->pdata[i]))
            return false;
    }
    return true;
}

/* A row that is open further out on the path has the weight already, so recursion counts once. */
static void count_function(struct walk *walk, const struct call_node *node)
{
    struct ranked_row *row = step_at(walk, 0)->row = row_of(walk, node->label);
    row->self += node->charged[SIDE_NEW];
    row->total += row->open ? 0 : node->total[SIDE_NEW];
    row->open++;
}

/* As in `snag report --callers`, a sample belongs to the innermost call, so a recursive one takes it from the outer. */
static void count_caller(struct walk *walk, const struct call_node *node)
{
    struct step *step = step_at(walk, 0);
    step->caller = step_at(walk, 1)->caller;
    if (!path_ends_in_chain(walk, 1))
        return;
    if (step->caller)
        step->caller->total -= node->total[SIDE_NEW];
    step->caller = NULL;
    if (!path_ends_in_chain(walk, walk->chain_length))
        return;
    step->caller = row_of(walk, step_at(walk, walk->chain_length)->label);
    step->caller->self += node->charged[SIDE_NEW];
    step->caller->total += node->total[SIDE_NEW];
}

static void enter(const struct call_node *node, void *user)
{
    struct walk *walk = user;
    g_array_append_vals(walk->path, &(struct step){.label = node->label}, 1);
    if (node->label->is_thread)
        walk->group = group_of(walk, slice_process_of(walk->slice, node->label));
    else if (walk->chain_length)
        count_caller(walk, node);
    else
        count_function(walk, node);
}

static void leave(const struct call_node *node G_GNUC_UNUSED, void *user)
{
    struct walk *walk = user;
    if (step_at(walk, 0)->row)
        step_at(walk, 0)->row->open--;
    g_array_set_size(walk->path, walk->path->len - 1);
}

static void add_slice(struct walk *walk, const struct slice *slice)
{
    struct ranking *ranking = walk->ranking;
    ranking->measure = call_tree_measure(slice->tree);
    ranking->whole += slice->root->total[SIDE_NEW];
    ranking->to_ns = slice->to_ns;
    ranking->lost += slice->lost;
    ranking->incomplete += slice->incomplete;
    walk->slice = slice;
    call_tree_walk(slice->tree, slice->root, enter, leave, walk);
    pair_map_clear(&walk->rows_by_label);
}

static int larger_first(uint64_t a, uint64_t b)
{
    return (a < b) - (a > b);
}

static int compare_rows(const void *left, const void *right, void *user)
{
    const struct ranked_row *a = *(struct ranked_row *const *)left, *b = *(struct ranked_row *const *)right;
    enum ordering ordering = ((const struct ranking_query *)user)->ordering;
    int by_self = larger_first(a->self, b->self), by_total = larger_first(a->total, b->total);
    int order = ordering == ORDER_BY_SELF ? by_self ?: by_total : ordering == ORDER_BY_TOTAL ? by_total ?: by_self : 0;
    return order ?: compare_subjects(&a->subject, &b->subject);
}

static bool passes(const struct ranked_row *row, const char *folded_filter)
{
    if (!folded_filter)
        return true;
    g_autofree char *texts = g_strjoin("\n", row->subject.function, row->module, row->subject.group, NULL);
    g_autofree char *folded = g_utf8_casefold(texts, -1);
    return strstr(folded, folded_filter);
}

/* Each slice has told its own files apart, but not from those of the others. */
static void tell_files_apart(GHashTable *rows)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GList) all = g_hash_table_get_keys(rows);
    for (const GList *link = all; link; link = link->next) {
        const struct ranked_row *row = link->data;
        if (row->is_at_home_in_file)
            g_hash_table_add(names, (char *)row->subject.home);
    }
    source_names_tell_apart(names);
    for (const GList *link = all; link; link = link->next) {
        struct ranked_row *row = link->data;
        if (row->is_at_home_in_file)
            row->module = g_hash_table_lookup(names, row->subject.home);
    }
}

struct ranking *ranking_create(const GPtrArray *window, const struct ranking_query *query)
{
    struct ranking *ranking = g_new(struct ranking, 1);
    *ranking = (struct ranking){
        .rows = g_ptr_array_new_with_free_func(g_free),
        .from_ns = ((const struct slice *)window->pdata[0])->from_ns,
        .grouping = query->grouping,
        .groups = g_string_chunk_new(1024),
    };
    g_autoptr(GHashTable) rows = g_hash_table_new_full(hash_subject, keys_equal, g_free, NULL);
    g_autoptr(GArray) path = g_array_new(FALSE, FALSE, sizeof(struct step));
    struct walk walk = {ranking, query->chain, query->chain ? query->chain->len : 0, rows, .path = path};
    for (size_t i = 0; i < window->len; i++)
        add_slice(&walk, window->pdata[i]);
    tell_files_apart(rows);
    g_autofree char *valid_filter = query->filter ? g_utf8_make_valid(query->filter, -1) : NULL;
    g_autofree char *filter = valid_filter ? g_utf8_casefold(valid_filter, -1) : NULL;
    GHashTableIter each;
    g_hash_table_iter_init(&each, rows);
    for (struct ranked_row *row; g_hash_table_iter_next(&each, (void **)&row, NULL);) {
        bool has_given_all_away = walk.chain_length && !row->total && !row->self;
        if (has_given_all_away || !passes(row, filter))
            continue;
        g_hash_table_iter_steal(&each);
        g_ptr_array_add(ranking->rows, row);
    }
    g_ptr_array_sort_with_data(ranking->rows, compare_rows, (void *)query);
    return ranking;
}

void ranking_destroy(struct ranking *ranking)
{
    g_ptr_array_unref(ranking->rows);
    g_string_chunk_free(ranking->groups);
    g_free(ranking);
}
