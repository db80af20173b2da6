#include "debug/step_probes.h"

#include <inttypes.h>

#include "probe/code.h"

enum {
    MAX_STEP_PROBES = 512,
    MAX_UNPROBED_RUN = 1024, /* instructions */
};

void step_probes_init(struct step_probes *probes, struct probes *all, struct context *context,
                      struct probe_request request)
{
    request.text = "step";
    request.action = BREAKPOINT_STOP;
    *probes = (struct step_probes){
        .all = all,
        .context = context,
        .request = request,
        .probes = g_hash_table_new(NULL, NULL),
        .origins = g_hash_table_new(NULL, NULL),
    };
}

void step_probes_clear(struct step_probes *probes)
{
    g_autoptr(GList) all = g_hash_table_get_values(probes->probes);
    for (GList *link = all; link; link = link->next)
        probes_remove(probes->all, link->data);
    g_hash_table_remove_all(probes->probes);
    g_hash_table_remove_all(probes->origins);
}

void step_probes_deinit(struct step_probes *probes)
{
    step_probes_clear(probes);
    g_hash_table_unref(probes->probes);
    g_hash_table_unref(probes->origins);
}

bool step_probes_are_full(const struct step_probes *probes)
{
    return g_hash_table_size(probes->probes) >= MAX_STEP_PROBES;
}

GHashTable *step_probes_covered(const struct step_probes *probes)
{
    GHashTable *covered = g_hash_table_new(NULL, NULL);
    g_autoptr(GList) probed = g_hash_table_get_keys(probes->probes);
    for (GList *link = probed; link; link = link->next) {
        g_hash_table_add(covered, link->data);
        g_hash_table_add(covered, GSIZE_TO_POINTER(step_probes_origin(probes, GPOINTER_TO_SIZE(link->data))));
    }
    return covered;
}

bool step_probes_decode(const struct step_probes *probes, uint64_t address, struct instruction *instruction,
                        GError **error)
{
    const struct module *module = module_at(probes->context, address);
    if (!module || module->kind != MODULE_FILE)
        return fail(error, STATUS_UNAVAILABLE,
                    "cannot step at 0x%" PRIx64 ", which is not in a file's code; set a breakpoint, and resume",
                    address);
    if (!code_instruction_at(probes->context, address, instruction))
        return fail(error, STATUS_UNAVAILABLE, "cannot step at 0x%" PRIx64 ": no instruction can be read there",
                    address);
    return true;
}

bool step_probes_have(const struct step_probes *probes, uint64_t address)
{
    return g_hash_table_contains(probes->probes, GSIZE_TO_POINTER(address));
}

void step_probes_remove(struct step_probes *probes, uint64_t address)
{
    gpointer probe;
    if (g_hash_table_steal_extended(probes->probes, GSIZE_TO_POINTER(address), NULL, &probe))
        probes_remove(probes->all, probe);
}

static bool starts_instruction(const struct step_probes *probes, uint64_t address)
{
    struct code_place place;
    struct span function;
    return code_place_at(probes->context, address, &place) && code_span_at(place.binary, place.address, &function) &&
           code_starts_instruction(place.binary, function, place.address);
}

static bool add_probe(struct step_probes *probes, uint64_t address, GError **error)
{
    if (step_probes_have(probes, address))
        return true;
    if (step_probes_are_full(probes))
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "the step needs more than %d probes; use a breakpoint",
                    MAX_STEP_PROBES);
    struct breakpoint *probe = probes_add_at(probes->all, probes->context, address, &probes->request, error);
    if (probe)
        g_hash_table_insert(probes->probes, GSIZE_TO_POINTER(address), probe);
    return probe != NULL;
}

static bool falls_through(const struct instruction *instruction)
{
    return instruction->flow == FLOW_NEXT || instruction->flow == FLOW_SYSTEM_CALL || instruction->flow == FLOW_CALL;
}

bool step_probes_watch(struct step_probes *probes, uint64_t address, GError **error)
{
    struct instruction instruction;
    if (!step_probes_decode(probes, address, &instruction, error))
        return false;
    /* A probe inside an instruction would corrupt it, and the address may be a user's or an unwinder's guess. */
    if (!step_probes_have(probes, address) && !starts_instruction(probes, address))
        return fail(error, STATUS_INVALID_ARGUMENT, "0x%" PRIx64 " is not the start of an instruction in any function",
                    address);
    return step_probes_watch_known(probes, address, error);
}

bool step_probes_watch_known(struct step_probes *probes, uint64_t address, GError **error)
{
    struct instruction instruction;
    uint64_t at = address;
    for (unsigned count = 0;; count++, at += instruction.length) {
        if (!step_probes_decode(probes, at, &instruction, error))
            return false;
        if (instruction.flow == FLOW_TRAP)
            return true;
        if (!instruction.refusal)
            break;
        if (!falls_through(&instruction) || count == MAX_UNPROBED_RUN)
            return fail(error, STATUS_UNAVAILABLE, "cannot stop at 0x%" PRIx64 ", which is %s; use a breakpoint", at,
                        instruction.refusal);
    }
    if (at != address)
        g_hash_table_insert(probes->origins, GSIZE_TO_POINTER(at), GSIZE_TO_POINTER(address));
    return add_probe(probes, at, error);
}

uint64_t step_probes_origin(const struct step_probes *probes, uint64_t address)
{
    uint64_t origin = GPOINTER_TO_SIZE(g_hash_table_lookup(probes->origins, GSIZE_TO_POINTER(address)));
    return origin ? origin : address;
}

static bool has_unknown_target(const struct instruction *instruction, bool enters_calls)
{
    return instruction->flow == FLOW_RETURN || (instruction->flow == FLOW_JUMP && !instruction->is_direct) ||
           (instruction->flow == FLOW_CALL && enters_calls);
}

/* A jump that allows no probe, such as that of a switch under -fcf-protection, is reached from the one before it. */
bool step_probes_must_observe(const struct step_probes *probes, const struct instruction *instruction,
                              bool enters_calls)
{
    struct instruction next;
    return has_unknown_target(instruction, enters_calls) ||
           (instruction->flow == FLOW_NEXT && !instruction->refusal &&
            code_instruction_at(probes->context, instruction->address + instruction->length, &next) && next.refusal &&
            has_unknown_target(&next, enters_calls));
}

bool step_probes_watch_exits(struct step_probes *probes, uint64_t start, uint64_t end, bool enters_calls,
                             GError **error)
{
    struct instruction instruction = {0};
    uint64_t at = start;
    for (; at < end; at += instruction.length) {
        if (!step_probes_decode(probes, at, &instruction, error))
            return false;
        bool jumps_out = instruction.is_direct && instruction.flow != FLOW_CALL &&
                         (instruction.target < start || instruction.target >= end);
        if (jumps_out && !step_probes_watch(probes, instruction.target, error))
            return false;
        if (!instruction.refusal && step_probes_must_observe(probes, &instruction, enters_calls) &&
            !add_probe(probes, at, error))
            return false;
    }
    /* What follows a call that never returns need not be code. */
    if (instruction.flow == FLOW_CALL && !starts_instruction(probes, at))
        return true;
    return (!falls_through(&instruction) && instruction.flow != FLOW_BRANCH) || step_probes_watch(probes, at, error);
}
