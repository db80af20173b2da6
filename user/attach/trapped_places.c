#include "attach/trapped_places.h"

#include "runtime/modules.h"

struct armed_place {
    struct installation *installation;
    const struct context *context;
    GPtrArray *traps;
};

struct trapped_places {
    const struct trap_provider_setup *setup;
    GArray *all; /* struct armed_place */
};

struct trapped_places *trapped_places_create(const struct trap_provider_setup *setup)
{
    struct trapped_places *places = g_new(struct trapped_places, 1);
    *places = (struct trapped_places){setup, g_array_new(false, false, sizeof(struct armed_place))};
    return places;
}

void trapped_places_destroy(struct trapped_places *places)
{
    g_array_unref(places->all);
    g_free(places);
}

static GArray *list_point(void *user, struct arena *arena)
{
    const struct trapped_place *place = user;
    struct event_point point = place->point;
    point.variables = place->make_variables(place->user, arena);
    return g_array_append_val(g_array_new(false, false, sizeof point), point);
}

bool trapped_places_add(struct trapped_places *places, const struct trapped_place *place, GError **error)
{
    const struct trap_provider_setup *setup = places->setup;
    struct probe *probe = place->probe;
    bool stops = probe->breakpoint.action == BREAKPOINT_STOP;
    if (stops && !hardware_traps_may_stop(setup->traps, place->context, error))
        return false;
    struct plan_options options = probe->request.plan;
    options.list_events = list_point;
    options.events_user = (void *)place;
    struct plan *plan = bindings_plan(setup->bindings, probe, NULL, options, error);
    if (plan && module_binary(place->module))
        plan->lender = binary_ref(module_binary(place->module));
    struct installation *installation =
        plan ? installation_create(setup->installations, probe, plan, place->module->name, error) : NULL;
    if (!installation)
        return false;
    g_autoptr(GPtrArray) traps = g_ptr_array_new_with_free_func((GDestroyNotify)hardware_trap_disarm);
    for (size_t i = 0; i < place->count; i++) {
        struct trap_request request = place->requests[i];
        request.pid = place->context->pid;
        request.stops = stops;
        request.site.site = installation->first_site;
        struct hardware_trap *trap = hardware_trap_arm(setup->traps, &request, error);
        if (!trap) {
            g_prefix_error(error, "cannot probe '%s' in process %d: ", probe->spec->text, request.pid);
            g_ptr_array_set_size(traps, 0);
            installation_destroy(setup->installations, installation);
            return false;
        }
        g_ptr_array_add(traps, trap);
    }
    g_array_append_vals(places->all, &(struct armed_place){installation, place->context, g_steal_pointer(&traps)}, 1);
    probe_note_resolved(probe, place->context, place->module, plan);
    return true;
}

static bool is_of(const struct armed_place *place, const struct probe *probe, const struct context *context)
{
    return (!probe || place->installation->probe == probe) && (!context || place->context == context);
}

bool trapped_places_have(const struct trapped_places *places, const struct probe *probe, const struct context *context)
{
    for (size_t i = 0; i < places->all->len; i++) {
        if (is_of(&g_array_index(places->all, struct armed_place, i), probe, context))
            return true;
    }
    return false;
}

size_t trapped_places_remove(struct trapped_places *places, const struct probe *probe, const struct context *context)
{
    size_t before = places->all->len;
    for (size_t i = before; i-- > 0;) {
        struct armed_place place = g_array_index(places->all, struct armed_place, i);
        if (!is_of(&place, probe, context))
            continue;
        g_array_remove_index_fast(places->all, i);
        g_ptr_array_unref(place.traps);
        installation_retire(places->setup->installations, place.installation);
    }
    return before - places->all->len;
}

bool trapped_places_check(const struct trap_provider_setup *setup, const struct probe *probe, GError **error)
{
    if (!probe->request.plan.span && (probe->request.plan.returns || probe_awaits_end(probe)))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "'%s' has no return to probe; leave out -r, --hist, retval and duration, or give --until",
                    probe->spec->text);
    return hardware_traps_prepare(setup->traps, probe->request.action == BREAKPOINT_STOP, error);
}
