#include <inttypes.h>

#include "attach/trapped_places.h"
#include "expr/values.h"
#include "proc/process_memory.h"
#include "runtime/modules.h"
#include "symbols/location.h"
#include "symbols/type.h"

struct watch_provider {
    struct provider provider;
    struct trap_provider_setup setup;
    GPtrArray *probes;
    struct trapped_places *places;
};

struct watched {
    uint64_t address;
    struct type type;
    struct module *module;
};

struct bound_source {
    struct value_source source; /* first, so that a pointer to one is a pointer to the other */
    const struct context *context;
};

static void bind(const struct value_source *source, const struct binder *binder)
{
    *source->bindings = bindings_of_context(binder, ((const struct bound_source *)source)->context);
}

static struct module *module_with(const struct context *context, const struct binary *binary)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && binary && module->backing == binary)
            return module;
    }
    return NULL;
}

/* What a type was made of for the expression alone goes with its arena. */
static struct type lasting_type(const struct type *type)
{
    if (type->binary)
        return *type;
    struct type plain = *(type->kind == TYPE_FLOAT ? type : type_integer(sizeof(uint64_t), type->is_signed));
    plain.name = g_intern_string(type->name);
    plain.size = type->size;
    if (type->kind == TYPE_POINTER || type->kind == TYPE_ARRAY) {
        plain.kind = type->kind;
        plain.count = type->count;
        plain.target = type->target->is_char        ? &type_char
                       : type->kind == TYPE_POINTER ? &type_void
                                                    : type_integer(type->target->size, type->target->is_signed);
    }
    return plain;
}

/* The expression is worked out once, with the pointers in it as they are now. */
static bool find_watched(struct probe *probe, struct context *context, struct watched *watched, GError **error)
{
    struct module *program = module_of_program(context);
    auto_ptr(expr) expr = expr_parse(probe->spec->name, error);
    if (!expr || !program)
        return expr && fail(error, STATUS_NOT_FOUND, "process %d has no program", context->pid);
    auto_arena arena = {0};
    auto_ptr(binder) binder = binder_create();
    binder_search_in(binder, bindings_list_binaries, context);
    struct process_memory live = process_memory_while_stopped(context_live_thread(context));
    struct registers registers = {.known = REGISTER_BIT(REGISTER_PC)};
    registers.value[REGISTER_PC] = program->bias;
    struct bound_source bound = {
        {&registers, &live.memory, .bias = program->bias, .bindings = &(struct vm_bindings){.valid = 0}, .bind = bind},
        context};
    const struct type *type;
    if (!values_find_address(expr, &(struct expr_scope){program->backing, .binder = binder}, &bound.source, &arena,
                             &watched->address, &type, error)) {
        g_strfreev(probe->missing_names);
        probe->missing_names = binder_missing_names(binder);
        return false;
    }
    if (!type->size || type->size > sizeof(uint64_t))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "'%s' has %" PRIu64 " bytes, and 1 to 8 can be watched; name a member or an element",
                    probe->spec->name, type->size);
    watched->type = lasting_type(type);
    watched->module = module_with(context, type->binary) ?: program;
    return true;
}

static struct variables old_and_new(void *user, struct arena *arena)
{
    struct type *type = arena_copy(arena, &((struct watched *)user)->type, sizeof *type);
    /* What the old one pointed to may be gone. */
    if (type->kind == TYPE_POINTER)
        *type = (struct type){TYPE_POINTER,
                              type->name,
                              type->size,
                              type->alignment,
                              .is_shown_as_address = true,
                              .target = type_target(type)->is_char ? &type_void : type_target(type)};
    const struct variable both[] = {{"old", type, .location = location_of_argument(WATCHPOINT_OLD, arena)},
                                    {"new", type, .location = location_of_argument(WATCHPOINT_NEW, arena)}};
    return (struct variables){arena_copy(arena, both, sizeof both), G_N_ELEMENTS(both)};
}

static bool arm(struct watch_provider *self, struct probe *probe, struct context *context, GError **error)
{
    struct watched watched;
    if (!find_watched(probe, context, &watched, error))
        return false;
    struct hardware_site whole = {.kind = HARDWARE_DATA, watched.type.size, watched.address};
    struct process_memory live = process_memory_while_stopped(context_live_thread(context));
    if (!memory_read(&live.memory, watched.address, &whole.value, whole.size))
        return fail(error, STATUS_OUT_OF_RANGE,
                    "cannot watch '%s': process %d has no memory at 0x%" PRIx64 ", or has ended", probe->spec->name,
                    context->pid, watched.address);
    struct trap_request pieces[sizeof(uint64_t)];
    size_t count = 0;
    for (uint64_t at = watched.address, end = at + whole.size; at < end; at += pieces[count++].size) {
        unsigned size = MIN(at & -at, UINT64_C(1) << g_bit_nth_msf(end - at, -1));
        pieces[count] = (struct trap_request){
            .address = at, .size = size, .takes_reads = probe->spec->kind == PROBE_ACCESS_WATCH, .site = whole};
    }
    struct trapped_place place = {probe,  context, watched.module, {probe->spec->name, .is_past = true},
                                  pieces, count,   old_and_new,    &watched};
    return trapped_places_add(self->places, &place, error);
}

/* Of several targets, some may well lack the name. One that nothing held may have ended by now. */
static void resolve(struct watch_provider *self, struct probe *probe, struct context *context,
                    const struct announcement *news)
{
    g_autoptr(GError) error = NULL;
    if (trapped_places_have(self->places, probe, context))
        return;
    g_clear_pointer(&probe->missing_names, g_strfreev);
    bool is_armed = arm(self, probe, context, &error);
    bool is_late = news && loader_gates_come_late(self->setup.gates, news, self->setup.is_wide);
    bool is_meant_for_others = probe->missing_names && (probe->breakpoint.ever_resolved || self->setup.is_for_everyone);
    if (is_armed)
        g_clear_error(&probe->refusal);
    else if (!is_meant_for_others && is_late && proc_has_ended(context_live_thread(context)))
        probe->has_missed_process = true;
    else if (!is_meant_for_others)
        probe_note_refusal(probe, g_steal_pointer(&error));
    tally_trouble(self->setup.tallies, "times a watch was armed late in a new program, and may lack accesses",
                  is_late && !probe->missing_names);
}

static bool accepts(const struct probe *probe)
{
    return probe->spec && (probe->spec->kind == PROBE_WATCH || probe->spec->kind == PROBE_ACCESS_WATCH);
}

static bool attach(struct provider *provider, struct probe *probe, GError **error)
{
    struct watch_provider *self = (struct watch_provider *)provider;
    auto_ptr(expr) expr = expr_parse(probe->spec->name, error);
    if (!expr || !trapped_places_check(&self->setup, probe, error))
        return false;
    g_ptr_array_add(self->probes, probe);
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++)
        resolve(self, probe, contexts->pdata[i], NULL);
    return true;
}

static void detach(struct provider *provider, struct probe *probe)
{
    struct watch_provider *self = (struct watch_provider *)provider;
    g_ptr_array_remove(self->probes, probe);
    trapped_places_remove(self->places, probe, NULL);
}

static bool can_still_match(const struct provider *provider G_GNUC_UNUSED, const struct probe *probe G_GNUC_UNUSED)
{
    return true;
}

static bool may_be_brought_by(const struct probe *probe, const struct module *module)
{
    bool may = module->kind == MODULE_FILE && module->backing && binary_is_program(module->backing);
    for (char **name = probe->missing_names; !may && name && *name; name++)
        may = module->kind == MODULE_FILE && module->backing && global_has_symbol(module->backing, *name);
    return may;
}

static void hear(struct provider *provider, const struct announcement *news)
{
    struct watch_provider *self = (struct watch_provider *)provider;
    if (news->kind == PROCESS_PROGRAM_ENDING)
        trapped_places_remove(self->places, NULL, news->context);
    for (size_t i = 0; i < self->probes->len; i++) {
        struct probe *probe = self->probes->pdata[i];
        if (news->kind == PROCESS_BEGAN || (news->kind == PROCESS_MAPPED && may_be_brought_by(probe, news->module)))
            resolve(self, probe, news->context, news);
        if (news->kind == PROCESS_BEGAN && news->parent)
            tally_trouble(self->setup.tallies, "times a watch was armed late in a forked child, and may lack accesses",
                          trapped_places_have(self->places, probe, news->parent));
    }
}

static void destroy(struct provider *provider)
{
    struct watch_provider *self = (struct watch_provider *)provider;
    trapped_places_destroy(self->places);
    g_ptr_array_unref(self->probes);
    g_free(self);
}

struct provider *watch_provider_create(const struct trap_provider_setup *setup)
{
    struct watch_provider *self = g_new(struct watch_provider, 1);
    *self = (struct watch_provider){{accepts, attach, detach, can_still_match, hear, NULL, destroy},
                                    *setup,
                                    g_ptr_array_new(),
                                    trapped_places_create(&self->setup)};
    return &self->provider;
}
