#include "runtime/runtimes.h"

#include "base/clock.h"
#include "runtime/jit.h"
#include "runtime/modules.h"

static struct runtime *(*const makers[])(const struct runtime_setup *setup) = {
    jit_watch_create,
};

struct code_observer {
    jit_observer *notify; /* or NULL */
    void *user;
};

struct runtimes {
    struct registry *registry;
    struct runtime *all[G_N_ELEMENTS(makers) + 1]; /* up to a NULL */
    struct code_observer observer, listing;
};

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
    for (size_t i = 0; i < G_N_ELEMENTS(makers); i++)
        runtimes->all[i] = makers[i](&own);
    return runtimes;
}

void runtimes_destroy(struct runtimes *runtimes)
{
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->destroy(*each);
    g_free(runtimes);
}

bool runtimes_are_read(const struct runtimes *runtimes)
{
    return runtimes->all[0];
}

void runtimes_hear(void *user, const struct announcement *news)
{
    struct runtimes *runtimes = user;
    if (news->kind == PROCESS_PROGRAM_ENDING && runtimes_are_listed(runtimes))
        runtimes_read_remains(runtimes, news->context);
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->hear(*each, news);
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
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->poll(*each, is_last);
}

void runtimes_read_remains(struct runtimes *runtimes, const struct context *context)
{
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->read_remains(*each, context);
}

bool runtimes_find_naming(struct runtimes *runtimes, const struct context *context, struct naming *naming)
{
    for (struct runtime **each = runtimes->all; *each; each++) {
        if ((*each)->find_naming(*each, context, naming))
            return true;
    }
    return false;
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
    for (struct runtime **each = runtimes->all; *each; each++)
        (*each)->find_code(*each, context, address, code);
    return true;
}

const struct source_frame *runtimes_describe(struct runtimes *runtimes, const struct module *module, uint64_t address,
                                             bool with_lines, size_t *count)
{
    for (struct runtime **each = runtimes->all; *each; each++) {
        const struct source_frame *frames = (*each)->describe(*each, module, address, with_lines, count);
        if (frames)
            return frames;
    }
    struct binary *file = module->kind == MODULE_JIT ? NULL : module_binary(module);
    return file ? source_frames_at(file, address - module->bias, with_lines, count) : NULL;
}
