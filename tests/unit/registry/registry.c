#include "registry/registry.h"

#include <criterion/criterion.h>

#include "registry/breakpoint.h"

#define TOP ((struct ancestry){0})
#define PATH(...) ((struct ancestry){(uint64_t[]){__VA_ARGS__}, G_N_ELEMENTS(((uint64_t[]){__VA_ARGS__}))})

static struct registry *registry;
static GString *heard;

static void set_up(void)
{
    registry = registry_create();
    heard = g_string_new(NULL);
}

static void tear_down(void)
{
    registry_destroy(registry);
    g_string_free(heard, true);
}

TestSuite(registry, .init = set_up, .fini = tear_down);

static int take_status(GError **error)
{
    int status = *error ? (*error)->code : STATUS_OK;
    g_clear_error(error);
    return status;
}

Test(registry, adding_is_addressed_by_ancestry)
{
    GError *error = NULL;
    cr_assert(registry_add_job(registry, TOP, 1, "a", NULL));
    cr_assert(registry_add_job(registry, PATH(1), 2, "b", NULL));
    cr_assert_null(registry_add_job(registry, PATH(2), 3, "c", &error));
    cr_assert_eq(take_status(&error), STATUS_NOT_FOUND);
    cr_assert_null(registry_add_job(registry, TOP, 2, "b", &error));
    cr_assert_eq(take_status(&error), STATUS_ALREADY_EXISTS);
    cr_assert_null(registry_add_context(registry, PATH(1, 9), 10, 0, "x", &error));
    cr_assert_eq(take_status(&error), STATUS_NOT_FOUND);
    struct context *context = registry_add_context(registry, PATH(1, 2), 10, 0, "a name that is too long", NULL);
    cr_assert_str_eq(context->job->name, "b");
    cr_assert_str_eq(context->comm, "a name that is ");
    cr_assert_null(registry_add_context(registry, TOP, 10, 0, "x", &error));
    cr_assert_eq(take_status(&error), STATUS_ALREADY_EXISTS);
}

static bool note_visit(void *last_pid, struct context *context, struct ancestry path, GError **error)
{
    for (size_t i = 0; i < path.depth; i++)
        g_string_append_printf(heard, "%s/", registry_find_job(registry, path.ids[i])->name);
    g_string_append_printf(heard, "%d ", context->pid);
    return context->pid != GPOINTER_TO_INT(last_pid) || fail(error, STATUS_ABORTED, "enough");
}

Test(registry, a_walk_is_depth_first_and_stops_at_an_error)
{
    registry_add_job(registry, TOP, 1, "a", NULL);
    registry_add_job(registry, TOP, 2, "b", NULL);
    registry_add_job(registry, PATH(1), 3, "c", NULL);
    registry_add_context(registry, PATH(2), 20, 0, "", NULL);
    registry_add_context(registry, PATH(1, 3), 30, 0, "", NULL);
    registry_add_context(registry, PATH(1), 10, 0, "", NULL);
    registry_add_context(registry, TOP, 5, 0, "", NULL);
    cr_assert(registry_walk(registry, note_visit, NULL, NULL));
    cr_assert_str_eq(heard->str, "5 a/10 a/c/30 b/20 ");
    g_string_truncate(heard, 0);
    GError *error = NULL;
    cr_assert_not(registry_walk(registry, note_visit, GINT_TO_POINTER(30), &error));
    cr_assert_eq(take_status(&error), STATUS_ABORTED);
    cr_assert_str_eq(heard->str, "5 a/10 a/c/30 ");
}

static void note_change(void *name, const struct registry_change *change)
{
    static const char *const kinds[] = {"+c", "-c", "+m", "-m", "+i", "-i"};
    cr_assert_eq(registry_find_context(registry, change->context->id), change->context);
    g_string_append_printf(heard, "%s%s ", (const char *)name, kinds[change->kind]);
}

Test(registry, observers_hear_of_removals_in_reverse)
{
    static char first[] = "1", second[] = "2";
    registry_observe(registry, note_change, first);
    registry_observe(registry, note_change, second);
    struct context *context = registry_add_context(registry, TOP, 1, 0, "", NULL);
    struct module *module = module_create(MODULE_FILE, "/lib/x.so", "", 0, NULL, NULL);
    registry_add_module(registry, context, module);
    registry_add_module(registry, context, module);
    module_unref(module);
    registry_add_invocation(registry, context, 1, "", NULL);
    registry_remove_context(registry, context);
    registry_unobserve(registry, note_change, first);
    registry_add_context(registry, TOP, 1, 0, "", NULL);
    cr_assert_str_eq(heard->str, "1+c 2+c 1+m 2+m 1+i 2+i 2-i 1-i 2-m 1-m 2-c 1-c 2+c ");
}

Test(registry, a_child_keeps_what_it_inherited_after_its_parent_ends)
{
    struct context *parent = registry_add_context(registry, TOP, 1, 0, "", NULL);
    struct context *child = registry_add_context(registry, TOP, 2, 9, "", NULL);
    struct module *module = module_create(MODULE_FILE, "/lib/x.so", "", 0, NULL, NULL);
    registry_add_module(registry, parent, module);
    module_unref(module);
    region_map_add(parent->mappings, 100, 200, 1, module);
    region_map_add(parent->generated, 300, 400, 1, module);
    region_map_end(parent->generated, 300, 350, 2, module);
    registry_inherit(registry, child, parent);
    registry_remove_context(registry, parent);
    struct region found;
    cr_assert(region_map_find(child->mappings, 150, 9, &found));
    cr_assert_str_eq(found.module->name, "x.so");
    cr_assert(region_map_find(child->generated, 350, 9, &found));
    cr_assert_not(region_map_find(child->generated, 349, 9, &found));
    cr_assert(g_hash_table_contains(child->modules, module));
}

enum {
    IDS = 12,
    SEEDS = 20,
    STEPS = 2500,
};

/* Index 0 stands for "none" and for the top. */
struct model {
    bool has_job[IDS], has_process[IDS];
    unsigned parent_of_job[IDS], job_of_process[IDS], process_of_thread[IDS];
    bool has_module[IDS][IDS]; /* by process */
    uint64_t last_id;
};

static struct module *modules[IDS];

/* What an observer has been told, by the kind of change. */
static unsigned told[INVOCATION_REMOVED + 1];

static void count_change(void *user G_GNUC_UNUSED, const struct registry_change *change)
{
    told[change->kind]++;
}

static struct ancestry path_to(const struct model *model, unsigned job, uint64_t room[IDS])
{
    size_t depth = 0;
    for (; job; job = model->parent_of_job[job])
        room[IDS - ++depth] = job;
    return (struct ancestry){room + IDS - depth, depth};
}

static void prune_model(struct model *model)
{
    memset(model->has_job, 0, sizeof model->has_job);
    for (unsigned pid = 1; pid < IDS; pid++)
        for (unsigned job = model->has_process[pid] ? model->job_of_process[pid] : 0; job;
             job = model->parent_of_job[job])
            model->has_job[job] = true;
}

static void note_new_id(struct model *model, uint64_t id)
{
    cr_assert_gt(id, model->last_id);
    model->last_id = id;
}

/* An ancestry is wrong if it skips its outermost job, or ends in one that is not there. */
static void add_by_wrong_ancestry(const struct model *model, unsigned id, unsigned job)
{
    uint64_t room[IDS] = {job};
    struct ancestry path = {room, 1};
    if (!job || (model->has_job[job] && !model->parent_of_job[job]))
        return;
    if (model->has_job[job]) {
        path = path_to(model, job, room);
        path = (struct ancestry){path.ids + 1, path.depth - 1};
    }
    GError *error = NULL;
    bool is_refused = !registry_add_job(registry, path, id, "", &error) && take_status(&error) == STATUS_NOT_FOUND &&
                      !registry_add_context(registry, path, id, 0, "", &error) &&
                      take_status(&error) == STATUS_NOT_FOUND;
    if (!is_refused)
        cr_assert_fail("a wrong ancestry of job %u was taken", job);
}

static void change_modules(struct model *model, GRand *random, struct context *context, unsigned other)
{
    const struct context *parent = registry_find_process(registry, other);
    bool *has_module = model->has_module[context->pid];
    if (parent && parent != context && g_rand_int_range(random, 0, 4) == 0) {
        registry_inherit(registry, context, parent);
        for (unsigned i = 0; i < IDS; i++)
            has_module[i] |= model->has_module[other][i];
        return;
    }
    has_module[other] = g_rand_boolean(random);
    (has_module[other] ? registry_add_module : registry_remove_module)(registry, context, modules[other]);
}

static void change_both(struct model *model, GRand *random)
{
    unsigned id = g_rand_int_range(random, 1, IDS), other = g_rand_int_range(random, 0, IDS);
    unsigned job = model->has_job[other] ? other : 0;
    uint64_t room[IDS];
    struct ancestry path = path_to(model, job, room);
    struct context *context = registry_find_process(registry, id);
    switch (g_rand_int_range(random, 0, 10)) {
    case 0:
        if (registry_add_job(registry, path, id, "", NULL))
            model->parent_of_job[id] = job;
        model->has_job[id] = true;
        break;
    case 1:
        if ((context = registry_add_context(registry, path, id, 0, "", NULL)))
            note_new_id(model, context->id);
        model->job_of_process[id] = model->has_process[id] ? model->job_of_process[id] : job;
        model->has_process[id] = true;
        break;
    case 2:
        if (context)
            registry_move_context(registry, context, registry_find_job(registry, job));
        model->job_of_process[id] = job;
        break;
    case 3:
        if (context)
            registry_remove_context(registry, context);
        model->has_process[id] = false;
        memset(model->has_module[id], 0, sizeof model->has_module[id]);
        for (unsigned tid = 1; tid < IDS; tid++)
            model->process_of_thread[tid] *= model->process_of_thread[tid] != id;
        break;
    case 4:
        if (context && other && registry_add_invocation(registry, context, other, "", NULL))
            note_new_id(model, registry_find_thread(registry, other)->id);
        if (context && other && !model->process_of_thread[other])
            model->process_of_thread[other] = id;
        break;
    case 5:
        if (model->process_of_thread[id])
            registry_remove_invocation(registry, registry_find_thread(registry, id));
        model->process_of_thread[id] = 0;
        break;
    case 6:
        registry_prune_jobs(registry);
        prune_model(model);
        break;
    case 7:
        add_by_wrong_ancestry(model, id, other);
        break;
    default:
        if (context)
            change_modules(model, random, context, other);
    }
}

static bool cross_off(void *copy, struct context *context, struct ancestry path, GError **error G_GNUC_UNUSED)
{
    struct model *model = copy;
    uint64_t room[IDS];
    struct ancestry expected = path_to(model, model->job_of_process[context->pid], room);
    bool agrees = model->has_process[context->pid] && path.depth == expected.depth &&
                  (!path.depth || memcmp(path.ids, expected.ids, path.depth * sizeof *path.ids) == 0);
    model->has_process[context->pid] = false;
    return agrees;
}

static bool contents_agree(const struct model *model)
{
    unsigned processes = 0, threads = 0, loaded = 0;
    bool agrees = true;
    for (unsigned id = 0; id < IDS; id++) {
        const struct context *context = registry_find_process(registry, id);
        unsigned holders = 0;
        for (unsigned other = 0; other < IDS; other++) {
            agrees &=
                (context && g_hash_table_contains(context->modules, modules[other])) == model->has_module[id][other];
            holders += model->has_module[other][id];
        }
        agrees &= g_ref_count_compare(&modules[id]->references, 1 + holders);
        processes += model->has_process[id];
        threads += model->process_of_thread[id] != 0;
        loaded += holders;
    }
    return agrees && registry_context_count(registry) == processes &&
           told[CONTEXT_ADDED] - told[CONTEXT_REMOVED] == processes &&
           told[INVOCATION_ADDED] - told[INVOCATION_REMOVED] == threads &&
           told[MODULE_ADDED] - told[MODULE_REMOVED] == loaded;
}

static bool agrees_with(struct model model)
{
    bool agrees = contents_agree(&model) && registry_walk(registry, cross_off, &model, NULL);
    for (unsigned id = 1; id < IDS; id++) {
        const struct invocation *thread = registry_find_thread(registry, id);
        agrees &= !model.has_process[id] && !!registry_find_job(registry, id) == model.has_job[id] &&
                  (thread ? (unsigned)thread->context->pid : 0) == model.process_of_thread[id] &&
                  (!thread || registry_find_invocation(registry, thread->id) == thread);
    }
    return agrees;
}

Test(registry, agrees_with_plain_arrays)
{
    for (unsigned i = 0; i < IDS; i++)
        modules[i] = module_create(MODULE_FILE, "x.so", "", 0, NULL, NULL);
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct model model = {0};
        registry_observe(registry, count_change, NULL);
        unsigned step = 0;
        for (; step < STEPS && agrees_with(model); step++)
            change_both(&model, random);
        cr_assert_eq(step, STEPS, "with seed %u they differ after step %u", seed, step);
        registry_destroy(registry);
        registry = registry_create();
        cr_assert(agrees_with((struct model){0}), "seed %u left something behind", seed);
    }
    for (unsigned i = 0; i < IDS; i++)
        module_unref(modules[i]);
}

Test(registry, a_breakpoint_is_pending_while_no_context_resolves_it)
{
    struct context *context = registry_add_context(registry, TOP, 1, 0, "", NULL);
    struct breakpoint breakpoint;
    breakpoint_init(&breakpoint, 1, "f", BREAKPOINT_LOG);
    cr_assert(!g_hash_table_size(breakpoint.contexts) && !breakpoint.ever_resolved);
    breakpoint_resolve(&breakpoint, context);
    cr_assert(g_hash_table_contains(breakpoint.contexts, context));
    cr_assert_not(breakpoint_take_hit(&breakpoint));
    breakpoint_unresolve(&breakpoint, context);
    cr_assert(!g_hash_table_size(breakpoint.contexts) && breakpoint.ever_resolved);
    breakpoint_deinit(&breakpoint);
}

Test(registry, a_one_shot_stops_once_after_its_ignored_hits)
{
    struct breakpoint breakpoint;
    breakpoint_init(&breakpoint, 1, "f", BREAKPOINT_STOP);
    breakpoint.ignore_count = 2;
    breakpoint.one_shot = true;
    for (unsigned hit = 1; hit <= 5; hit++)
        cr_assert_eq(breakpoint_take_hit(&breakpoint), hit == 3);
    cr_assert_eq(breakpoint.hit_count, 5);
    breakpoint_deinit(&breakpoint);
}
