#include "runtime/runtimes.h"

#include "base/clock.h"
#include "runtime/java.h"
#include "runtime/javascript.h"
#include "runtime/jit.h"
#include "runtime/modules.h"
#include "runtime/python.h"
#include "runtime/recipes.h"

static struct runtime *(*const makers[])(const struct runtime_setup *setup) = {
    jit_runtime_create,
    python_runtime_create,
    java_runtime_create,
    javascript_runtime_create,
};

struct code_observer {
    jit_observer *notify; /* or NULL */
    void *user;
};

struct runtimes {
    struct registry *registry;
    struct runtime *all[G_N_ELEMENTS(makers) + 1]; /* up to a NULL */
    struct code_observer observer, listing;
    struct recipes *recipes; /* NULL without BPF */
};

#define FOR_EACH_WITH(operation, each, runtimes)                        \
    for (struct runtime * *(each) = (runtimes)->all; *(each); (each)++) \
        if ((*(each))->operation)

static void on_code(void *user, const struct jit_change *change)
{
    const struct runtimes *runtimes = user;
    if (runtimes->observer.notify)
        runtimes->observer.notify(runtimes->observer.user, change);
    if (runtimes->listing.notify)
        runtimes->listing.notify(runtimes->listing.user, change);
}

struct runtimes *runtimes_create(const struct runtime_setup *setup)
{
    struct runtimes *runtimes = g_new0(struct runtimes, 1);
    if (!setup)
        return runtimes;
    struct runtime_setup own = *setup;
    own.on_code = on_code;
    own.user = runtimes;
    runtimes->registry = setup->registry;
    runtimes->recipes = setup->kernel ? recipes_create(kernel_map(setup->kernel, "recipes")) : NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(makers); i++)
        runtimes->all[i] = makers[i](&own);
    return runtimes;
}

void runtimes_destroy(struct runtimes *runtimes)
{
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->destroy(*each);
    g_clear_pointer(&runtimes->recipes, recipes_destroy);
    g_free(runtimes);
}

bool runtimes_are_read(const struct runtimes *runtimes)
{
    return runtimes->all[0];
}

bool runtimes_find_recipe(struct runtimes *runtimes, const struct context *context, struct recipe *recipe)
{
    FOR_EACH_WITH (find_recipe, each, runtimes) {
        if ((*each)->find_recipe(*each, context, recipe))
            return true;
    }
    return false;
}

void runtimes_learn(struct runtimes *runtimes, const struct context *context, const struct record *record)
{
    FOR_EACH_WITH (learn, each, runtimes)
        (*each)->learn(*each, context, record);
}

static int innermost_first(const void *a, const void *b)
{
    size_t first = ((const struct spot *)a)->native, second = ((const struct spot *)b)->native;
    return (first > second) - (first < second);
}

void runtimes_find_spots(struct runtimes *runtimes, const struct walked *walked, struct spots *spots)
{
    FOR_EACH_WITH (find_spots, each, runtimes)
        (*each)->find_spots(*each, walked, spots);
    if (spots->items)
        g_array_sort(spots->items, innermost_first);
}

static void follow_recipe(struct runtimes *runtimes, const struct announcement *news)
{
    struct recipe recipe;
    if (news->kind != PROCESS_PROGRAM_ENDING && runtimes_find_recipe(runtimes, news->context, &recipe))
        recipes_put(runtimes->recipes, news->context, news->parent, &recipe);
    else
        recipes_drop(runtimes->recipes, news->context);
}

void runtimes_hear(void *user, const struct announcement *news)
{
    struct runtimes *runtimes = user;
    if (news->kind == PROCESS_PROGRAM_ENDING && runtimes_are_listed(runtimes))
        runtimes_read_remains(runtimes, news->context);
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->hear(*each, news);
    if (runtimes->recipes && (news->kind == PROCESS_BEGAN || news->kind == PROCESS_MAPPED ||
                              news->kind == PROCESS_UNMAPPED || news->kind == PROCESS_PROGRAM_ENDING))
        follow_recipe(runtimes, news);
}

void runtimes_observe(struct runtimes *runtimes, jit_observer *observer, void *user)
{
    runtimes->observer = (struct code_observer){observer, user};
}

static int by_address(const void *left, const void *right)
{
    const struct jit_object *a = (*(struct module *const *)left)->backing;
    const struct jit_object *b = (*(struct module *const *)right)->backing;
    uint64_t first = a->symbol_count ? a->symbols[0].address : 0, second = b->symbol_count ? b->symbols[0].address : 0;
    return (first > second) - (first < second);
}

static void list_present(const struct code_observer *listing, struct context *context)
{
    g_autoptr(GPtrArray) modules = jit_modules_of(context);
    g_ptr_array_sort(modules, by_address);
    uint64_t now_ns = clock_now_ns();
    for (size_t i = 0; i < modules->len; i++) {
        struct module *module = modules->pdata[i];
        listing->notify(listing->user, &(struct jit_change){JIT_PRESENT, context, module, module->backing, now_ns});
    }
}

void runtimes_list(struct runtimes *runtimes, jit_observer *observer, void *user)
{
    runtimes->listing = (struct code_observer){observer, user};
    g_autoptr(GPtrArray) contexts = registry_contexts(runtimes->registry);
    for (size_t i = 0; observer && i < contexts->len; i++)
        list_present(&runtimes->listing, contexts->pdata[i]);
}

bool runtimes_are_listed(const struct runtimes *runtimes)
{
    return runtimes->listing.notify;
}

void runtimes_poll(struct runtimes *runtimes, bool is_last)
{
    if (runtimes->recipes)
        recipes_retry(runtimes->recipes);
    FOR_EACH_WITH (poll, each, runtimes)
        (*each)->poll(*each, is_last);
}

void runtimes_read_remains(struct runtimes *runtimes, const struct context *context)
{
    FOR_EACH_WITH (read_remains, each, runtimes)
        (*each)->read_remains(*each, context);
}

bool runtimes_find_naming(struct runtimes *runtimes, const struct context *context, struct naming *naming)
{
    bool is_known = false;
    *naming = (struct naming){0};
    FOR_EACH_WITH (find_naming, each, runtimes)
        is_known |= (*each)->find_naming(*each, context, naming);
    return is_known;
}

bool runtimes_find_code(struct runtimes *runtimes, const struct context *context, uint64_t address, uint64_t time_ns,
                        struct unwind_code *code)
{
    struct region region;
    if (!region_at(context, address, time_ns, &region))
        return false;
    struct module *module = region.module;
    *code = (struct unwind_code){
        .start = region.start,
        .end = region.end,
        .binary = module_binary(module),
        .bias = module->bias,
        .is_generated = module->kind == MODULE_JIT || module->kind == MODULE_ANONYMOUS,
        .is_uprobes_page = module->kind == MODULE_UPROBES,
        .owner = module,
    };
    FOR_EACH_WITH (find_code, each, runtimes)
        (*each)->find_code(*each, context, address, code);
    return true;
}

const struct source_frame *runtimes_describe(struct runtimes *runtimes, const struct module *module, uint64_t address,
                                             bool with_lines, size_t *count)
{
    FOR_EACH_WITH (describe, each, runtimes) {
        const struct source_frame *frames = (*each)->describe(*each, module, address, with_lines, count);
        if (frames)
            return frames;
    }
    struct binary *file = module->kind == MODULE_JIT ? NULL : module_binary(module);
    return file ? source_frames_at(file, address - module->bias, with_lines, count) : NULL;
}
