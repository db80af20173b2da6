#include "collect/collectors.h"

#include "collect/blocks.h"
#include "collect/calls.h"
#include "collect/dead_calls.h"
#include "collect/deaths.h"
#include "collect/samples.h"
#include "collect/totals.h"
#include "collect/waits.h"

/* In the order in which they are flushed. */
static struct collector *(*const makers[])(const struct collector_setup *setup) = {
    samples_create, waits_create, blocks_create, calls_create, dead_calls_create, deaths_create, totals_create,
};

struct collectors {
    struct collector_setup setup;
    struct collector *all[G_N_ELEMENTS(makers) + 1]; /* up to a NULL */
};

struct collectors *collectors_create(const struct collector_setup *setup)
{
    struct collectors *collectors = g_new0(struct collectors, 1);
    collectors->setup = *setup;
    for (size_t i = 0; i < G_N_ELEMENTS(makers); i++)
        collectors->all[i] = makers[i](&collectors->setup);
    return collectors;
}

void collectors_destroy(struct collectors *collectors)
{
    for (struct collector **each = collectors->all; *each; each++)
        (*each)->destroy(*each);
    g_free(collectors);
}

void collectors_hear(void *collectors, const struct announcement *news)
{
    for (struct collector **each = ((struct collectors *)collectors)->all; *each; each++) {
        if ((*each)->hear)
            (*each)->hear(*each, news);
    }
}

void collectors_begin(struct collectors *collectors, uint64_t time_ns)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->begin)
            (*each)->begin(*each, time_ns);
    }
}

void collectors_prepare_off_cpu(struct collectors *collectors)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->prepare_off_cpu)
            (*each)->prepare_off_cpu(*each);
    }
}

void collectors_begin_off_cpu(struct collectors *collectors)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->begin_off_cpu)
            (*each)->begin_off_cpu(*each);
    }
}

void collectors_take(struct collectors *collectors, struct context *context, const struct record *record)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->record_kinds >> record->kind & 1)
            (*each)->take(*each, context, record);
    }
}

void collectors_tick(struct collectors *collectors, uint64_t handled_ns)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->tick)
            (*each)->tick(*each, handled_ns);
    }
}

void collectors_flush(struct collectors *collectors, uint64_t time_ns, enum flush_reason reason)
{
    for (struct collector **each = collectors->all; *each; each++) {
        if ((*each)->flush)
            (*each)->flush(*each, time_ns, reason);
    }
}

uint64_t collectors_oldest_held(const struct collectors *collectors)
{
    uint64_t oldest_ns = UINT64_MAX;
    for (struct collector *const *each = collectors->all; *each; each++) {
        uint64_t time_ns = (*each)->oldest_held ? (*each)->oldest_held(*each) : UINT64_MAX;
        oldest_ns = MIN(oldest_ns, time_ns);
    }
    return oldest_ns;
}

static void carry_over(void *collectors)
{
    for (struct collector **each = ((struct collectors *)collectors)->all; *each; each++) {
        if ((*each)->carry_over)
            (*each)->carry_over(*each);
    }
}

void collectors_bound_stacks(struct collectors *collectors, uint64_t now_ns)
{
    if (!stacks_need_renewal(collectors->setup.stacks, now_ns))
        return;
    outlet_emit(collectors->setup.outlet, &(struct event){.kind = EVENT_FORGET_STACKS});
    stacks_renew(collectors->setup.stacks, carry_over, collectors);
}
