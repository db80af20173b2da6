#include "probe/placement.h"

#include "arch/branches.h"
#include "symbols/sections.h"
#include "symbols/symbol_table.h"

enum {
    MAX_SKIPPED = 48,
    MAX_STACK_CHANGE = 1 << 20,
    SLED_BYTES = 11,
    MAX_GO_CHECK = 8,
    MAX_GO_RETRY = 64,
};

static bool has_symbol_in(struct binary *binary, struct span span)
{
    size_t count, low = 0;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (symbols[middle].address < span.start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && symbols[low].address < span.end;
}

static bool is_reached_only_from_origin(struct binary *binary, const struct placement_request *request,
                                        const struct placement *place)
{
    struct span passed = {request->origin + 1, place->instruction.address + 1};
    if (passed.start == passed.end)
        return true;
    if (has_symbol_in(binary, passed) || branches_may_enter(binary, passed))
        return false;
    /* A table's jumps stay within the frame that the first push begins. */
    bool begins_frame = request->is_entry && place->instruction.is_push && place->stack_change == 0;
    return begins_frame || request->is_landing || !branches_may_use_table(binary, request->function);
}

static bool stores_below_frame(const struct placement_request *request, const struct placement *place)
{
    const struct instruction *instruction = &place->instruction;
    int64_t end = instruction->is_push ? 0 : instruction->operand.displacement + instruction->operand.size;
    return request->is_entry && place->stack_change + end <= 0;
}

static bool may_fault(const struct placement *place)
{
    const struct instruction *instruction = &place->instruction;
    bool is_sure =
        instruction->operand.index == NO_REGISTER && (place->sure_registers >> instruction->operand.base & 1);
    return instruction->may_fault || (instruction->operand_may_fault && !is_sure);
}

/* Position-independent code finds a variable by its distance, or through the GOT. */
static bool finds_variable(struct binary *binary, const struct instruction *instruction)
{
    if (!instruction->fills_register || !instruction->operand.is_pc_relative)
        return false;
    GElf_Shdr got;
    return instruction->operand.size == 0 || (section_named(binary_elf(binary), ".got", &got) &&
                                              (uint64_t)instruction->operand.displacement - got.sh_addr < got.sh_size);
}

/* A call that faults on the way would go uncounted. That is accepted only where the function has no other place. */
static bool can_skip(const struct placement_request *request, const struct placement *place, bool must)
{
    const struct instruction *instruction = &place->instruction;
    if (instruction->flow != FLOW_NEXT || instruction->loses_stack_pointer ||
        (may_fault(place) && !must && !request->may_miss_crash))
        return false;
    if (instruction->written_registers & request->inputs.registers & ~(REGISTER_BIT(REGISTER_SP)))
        return false;
    if ((instruction->stack_change && request->keeps_stack_pointer) ||
        ABS((int64_t)place->stack_change + instruction->stack_change) > MAX_STACK_CHANGE)
        return false;
    if (instruction->writes_vector && request->keeps_vectors)
        return false;
    return !request->inputs.reads_memory ||
           (!instruction->writes_memory && (!instruction->writes_stack || stores_below_frame(request, place)));
}

static bool advance(struct binary *binary, const struct placement_request *request, struct placement *place, bool must)
{
    uint64_t next = place->instruction.address + place->instruction.length;
    if (!can_skip(request, place, must) || !span_holds(request->function, next))
        return false;
    place->stack_change += place->instruction.stack_change;
    place->has_skipped_work |= !place->instruction.is_nop;
    if (finds_variable(binary, &place->instruction))
        place->sure_registers |= place->instruction.written_registers;
    else
        place->sure_registers &= ~place->instruction.written_registers;
    return code_decode(binary, next, &place->instruction);
}

static bool is_cheap(const struct placement_request *request, const struct instruction *instruction)
{
    return instruction_is_cheap(instruction, request->has_emulation) &&
           !(request->keeps_stack_pointer && instruction->flow == FLOW_RETURN);
}

static bool find_emulated(struct binary *binary, const struct placement_request *request, struct placement *place)
{
    if (request->reach == REACH_LANDING_PAD)
        return place->instruction.is_landing_pad && advance(binary, request, place, false) &&
               place->instruction.is_emulated && place->instruction.is_push;
    for (unsigned skipped = 0; !is_cheap(request, &place->instruction); skipped++) {
        if (request->reach == REACH_ALLOWED || skipped == MAX_SKIPPED || !advance(binary, request, place, false))
            return false;
    }
    return place->instruction.flow != FLOW_CALL || request->call_sites == CALL_SITES_ALLOWED;
}

const char *placement_find(struct binary *binary, const struct placement_request *request, struct placement *out)
{
    struct placement place = {0};
    if (!code_decode(binary, request->origin, &place.instruction))
        return "bytes that are not code";
    const char *refusal = place.instruction.refusal;
    for (unsigned skipped = 0; place.instruction.refusal; skipped++) {
        if (skipped == MAX_SKIPPED || !advance(binary, request, &place, true))
            return refusal;
    }
    if (place.instruction.flow == FLOW_CALL && request->call_sites == CALL_SITES_FORBIDDEN)
        return refusal ?: CALL_SITE_REFUSAL;
    *out = place;
    if (find_emulated(binary, request, &place) && is_reached_only_from_origin(binary, request, &place)) {
        *out = place;
        return NULL;
    }
    return is_reached_only_from_origin(binary, request, out) ? NULL : refusal;
}

uint64_t placement_after_sled(struct binary *binary, uint64_t entry)
{
    struct instruction jump, nop;
    bool is_sled = code_decode(binary, entry, &jump) && jump.flow == FLOW_JUMP && jump.is_direct &&
                   code_decode(binary, entry + jump.length, &nop) && nop.is_nop &&
                   jump.target == nop.address + nop.length && jump.target == entry + SLED_BYTES;
    GElf_Shdr header;
    return is_sled && section_named(binary_elf(binary), "xray_instr_map", &header) ? jump.target : entry;
}

/* Spill the arguments, call the runtime, reload them, and jump back. */
static bool grows_stack_and_retries(struct binary *binary, uint64_t address, uint64_t entry)
{
    bool has_called = false;
    struct instruction instruction;
    for (unsigned i = 0; i < MAX_GO_RETRY && code_decode(binary, address, &instruction); i++) {
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL)
            return has_called && instruction.flow == FLOW_JUMP && instruction.target == entry;
        has_called |= instruction.flow == FLOW_CALL;
        address += instruction.length;
    }
    return false;
}

bool placement_go_stack_check(struct binary *binary, uint64_t entry, struct instruction *branch)
{
    bool found = false;
    struct instruction instruction;
    uint64_t address = entry;
    for (unsigned i = 0; i < MAX_GO_CHECK && code_decode(binary, address, &instruction); i++) {
        if (instruction.branch_test >= 0 && grows_stack_and_retries(binary, instruction.target, entry)) {
            *branch = instruction;
            found = true;
        } else if (instruction.flow != FLOW_NEXT || (instruction.written_registers & REGISTER_BIT(REGISTER_SP))) {
            break;
        }
        address += instruction.length;
    }
    return found;
}
