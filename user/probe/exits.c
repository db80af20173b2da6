#include "probe/exits.h"

#include "arch/guard.h"
#include "symbols/symbol_table.h"

enum {
    MAX_FOLLOW_DEPTH = 3,
    MAX_SPANS = 64,
    MAX_FOLLOWED_SPANS = 32,
    MAX_FOLLOWED_EXITS = 256,
};

struct walk {
    struct binary *binary;
    const struct entry *entry;
    GHashTable *namesakes;
    struct arena *arena;
    struct exits *exits;
};

static bool walk_span(struct walk *walk, struct span span, unsigned depth);

static bool refuse(struct walk *walk, uint64_t address, const char *what)
{
    walk->exits->refusal = what;
    walk->exits->refused_at = address;
    return false;
}

static bool add_exit(struct walk *walk, const struct instruction *instruction, enum site_role role, unsigned depth)
{
    if (instruction->refusal)
        return refuse(walk, instruction->address, instruction->refusal);
    if (instruction->flow == FLOW_BRANCH && instruction->branch_test < 0)
        return refuse(walk, instruction->address, "a counted loop out of the function");
    struct exit exit = {*instruction, role, depth > 0,
                        .begins_anew = instruction->is_direct &&
                                       g_hash_table_contains(walk->namesakes, GSIZE_TO_POINTER(instruction->target))};
    if (instruction->flow == FLOW_BRANCH)
        exit.guard = guard_taken(instruction, true, walk->arena);
    g_array_append_val(walk->exits->items, exit);
    return true;
}

/* Adds the callee's exits, or leaves everything as it was. */
static bool follow(struct walk *walk, uint64_t target, unsigned depth)
{
    struct exits *exits = walk->exits;
    unsigned item_count = exits->items->len, span_count = exits->spans->len;
    struct span callee;
    if (spans_hold(exits->spans, target))
        return true;
    if (depth < MAX_FOLLOW_DEPTH && code_span_at(walk->binary, target, &callee) && walk_span(walk, callee, depth + 1) &&
        exits->items->len - item_count <= MAX_FOLLOWED_EXITS)
        return true;
    g_array_set_size(exits->items, item_count);
    g_array_set_size(exits->spans, span_count);
    exits->refusal = NULL;
    return false;
}

static bool walk_part(struct walk *walk, uint64_t address, unsigned depth)
{
    struct span part;
    if (spans_hold(walk->exits->spans, address))
        return true;
    if (!code_span_at(walk->binary, address, &part))
        return refuse(walk, address, "code whose end is unknown");
    return walk_span(walk, part, depth);
}

static bool walk_direct_jump(struct walk *walk, const struct instruction *jump, unsigned depth)
{
    uint64_t target = jump->target;
    if (depth == 0 && spans_hold(walk->entry->family, target))
        return walk_part(walk, target, depth);
    if (g_hash_table_contains(walk->namesakes, GSIZE_TO_POINTER(target)) || code_slot_of_stub(walk->binary, target))
        return add_exit(walk, jump, SITE_TAIL_CALL, depth);
    if (binary_is_cold_at(walk->binary, target) || code_has_frame(walk->binary, target))
        return walk_part(walk, target, depth);
    if (!follow(walk, target, depth))
        return add_exit(walk, jump, SITE_TAIL_CALL, depth);
    return depth > 0 || add_exit(walk, jump, SITE_TAIL_FOLLOW, depth);
}

static bool walk_indirect_jump(struct walk *walk, const struct instruction *jump, unsigned depth)
{
    if (jump->is_table_jump || code_has_frame(walk->binary, jump->address))
        return true;
    return add_exit(walk, jump, SITE_TAIL_CALL, depth);
}

static bool walk_edge(struct walk *walk, uint64_t address, unsigned depth)
{
    struct instruction instruction;
    if (!code_decode(walk->binary, address, &instruction))
        return refuse(walk, address, "no valid instruction");
    if (instruction.flow == FLOW_RETURN)
        return add_exit(walk, &instruction, SITE_EXIT, depth);
    return (instruction.is_direct ? walk_direct_jump : walk_indirect_jump)(walk, &instruction, depth);
}

static int compare_outline(const void *address, const void *outline)
{
    uint64_t a = *(const uint64_t *)address, b = ((const struct instruction_outline *)outline)->address;
    return (a > b) - (a < b);
}

/* Data among the code would put a uprobe where no instruction starts. It shows as jumps that miss every start. */
static bool outline_span(struct walk *walk, struct span span, GArray *outlines)
{
    struct sweep sweep;
    struct instruction_outline outline;
    for (sweep_init(&sweep, walk->binary, span); sweep_next(&sweep, &outline);)
        g_array_append_val(outlines, outline);
    if (sweep.next != span.end)
        return refuse(walk, sweep.next, "data, or an unknown instruction");
    for (unsigned i = 0; i < outlines->len; i++) {
        const struct instruction_outline *jump = &g_array_index(outlines, struct instruction_outline, i);
        uint64_t before = jump->target - 1;
        uint8_t byte = 0;
        if (!jump->is_direct || !span_holds(span, jump->target) ||
            bsearch(&jump->target, outlines->data, outlines->len, sizeof(outline), compare_outline))
            continue;
        /* glibc skips a prefix in this way while a process has one thread. */
        binary_read(walk->binary, before, &byte, 1);
        if (byte != INSTRUCTION_LOCK_PREFIX ||
            !bsearch(&before, outlines->data, outlines->len, sizeof(outline), compare_outline))
            return refuse(walk, jump->address, "a jump into the middle of an instruction");
    }
    return true;
}

/* Assembly runs on into the next function: __memcpy_chk does. */
static bool walk_past_end(struct walk *walk, uint64_t end, unsigned depth)
{
    struct instruction padding;
    struct span next;
    while (!code_span_at(walk->binary, end, &next) && code_decode(walk->binary, end, &padding) && padding.is_nop)
        end += padding.length;
    return !code_span_at(walk->binary, end, &next) || walk_part(walk, end, depth);
}

static bool walk_span(struct walk *walk, struct span span, unsigned depth)
{
    g_autoptr(GArray) outlines = g_array_new(false, false, sizeof(struct instruction_outline));
    if (walk->exits->spans->len >= (depth ? MAX_FOLLOWED_SPANS : MAX_SPANS))
        return refuse(walk, span.start, "one part too many");
    if (!outline_span(walk, span, outlines))
        return false;
    g_array_append_val(walk->exits->spans, span);

    enum instruction_flow last = FLOW_NEXT;
    for (unsigned i = 0; i < outlines->len; i++) {
        const struct instruction_outline *outline = &g_array_index(outlines, struct instruction_outline, i);
        bool is_jump = outline->flow == FLOW_JUMP || outline->flow == FLOW_BRANCH;
        bool may_leave = outline->flow == FLOW_RETURN || (is_jump && !span_holds(span, outline->target));
        if (may_leave && !walk_edge(walk, outline->address, depth))
            return false;
        last = outline->is_nop ? last : outline->flow;
    }
    bool runs_on = (last == FLOW_NEXT || last == FLOW_BRANCH) && !code_has_frame(walk->binary, span.end - 1);
    return !runs_on || walk_past_end(walk, span.end, depth);
}

/* A table may be the only way into a cold part. */
static bool walk_cold_parts(struct walk *walk)
{
    const GArray *family = walk->entry->family;
    for (unsigned i = 0; i < family->len && walk->exits->spans->len < MAX_SPANS; i++) {
        uint64_t start = g_array_index(family, struct span, i).start;
        if (binary_is_cold_at(walk->binary, start) && !walk_part(walk, start, 0))
            return false;
    }
    return true;
}

/* An indirect jump is an exit unless it stays in the code that was searched. One to a function's start is a call. */
static void guard_indirect_jumps(struct walk *walk)
{
    struct span inside[MAX_SPANS];
    unsigned count = walk->exits->spans->len;
    for (unsigned i = 0; i < count; i++) {
        inside[i] = g_array_index(walk->exits->spans, struct span, i);
        inside[i].start += !binary_is_cold_at(walk->binary, inside[i].start);
    }
    for (unsigned i = 0; i < walk->exits->items->len; i++) {
        struct exit *exit = &g_array_index(walk->exits->items, struct exit, i);
        const struct instruction *jump = &exit->instruction;
        if (jump->flow == FLOW_JUMP && !jump->is_direct && !jump->operand.is_pc_relative &&
            !jump->operand.is_thread_local)
            exit->guard = guard_leaves(jump, inside, count, walk->arena);
    }
}

struct exits *exits_find(struct binary *binary, const struct entry *entry, GHashTable *namesakes, struct arena *arena)
{
    struct exits *exits = g_new0(struct exits, 1);
    exits->items = g_array_new(false, false, sizeof(struct exit));
    exits->spans = g_array_new(false, false, sizeof(struct span));
    struct walk walk = {binary, entry, namesakes, arena, exits};
    if (entry->body.start == entry->body.end)
        refuse(&walk, entry->body.start, "code whose end is unknown");
    else if (walk_span(&walk, entry->body, 0) && walk_cold_parts(&walk))
        guard_indirect_jumps(&walk);
    return exits;
}

void exits_destroy(struct exits *exits)
{
    g_array_unref(exits->items);
    g_array_unref(exits->spans);
    g_free(exits);
}

static bool touches_return_address(struct binary *binary, const struct instruction *instruction)
{
    struct instruction_operand operand = instruction->operand;
    if (instruction->copies_stack_pointer)
        operand = (struct instruction_operand){.base = REGISTER_SP, .is_memory = true};
    if (!operand.is_memory || (operand.base != REGISTER_SP && operand.base != REGISTER_FP))
        return false;
    struct frame_rule rule;
    if (!code_frame_rule(binary, instruction->address, &rule))
        return true;
    int64_t from_frame = (int64_t)((uint64_t)operand.displacement - rule.distance);
    return rule.base == operand.base && from_frame < 0 && from_frame + MAX(operand.size, 1) > -CALL_FRAME_DISTANCE;
}

bool exits_allow_uretprobe(struct binary *binary, const struct entry *entry, const struct exits *exits)
{
    if (exits->refusal || exits->items->len == 0 || entry->body.start == binary_entry(binary) ||
        code_has_frame(binary, entry->body.start))
        return false;
    for (unsigned i = 0; i < exits->spans->len; i++) {
        struct sweep sweep;
        struct instruction instruction;
        sweep_init(&sweep, binary, g_array_index(exits->spans, struct span, i));
        while (sweep_next_decoded(&sweep, &instruction)) {
            if (instruction.switches_stack || touches_return_address(binary, &instruction))
                return false;
        }
    }
    return true;
}
