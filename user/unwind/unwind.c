#include "unwind/unwind.h"

#include "arch/unwind_code.h"
#include "unwind/cfi.h"
#include "unwind/rule_cache.h"

enum {
    WORD = sizeof(uint64_t),
    RECENT_CODE_COUNT = 8,
    ROOT_SEARCH_WORDS = 24,
    UPROBES_PAGE_WORDS = 4, /* how far up the stack a return address is looked for from that page */
};

struct code {
    struct unwind_code is;
    struct rule_cache *rules; /* NULL without a binary */
};

struct walk {
    const struct unwind_request *request;
    struct registers registers;
    /* Registers whose `value` is still the address at which they are saved. Few are ever needed, so few are read. */
    register_set unread;
    register_set preserved;
    bool is_return, knows_switches;
    bool may_guess,
        may_switch; /* of the present frame: whether its frame pointer may be trusted, and to lead anywhere */
    struct stack_switches switches; /* those that are still ahead */
    struct code recent[RECENT_CODE_COUNT];
    unsigned found_count, last_used;
    enum unwind_end end;
};

static bool stop(struct walk *walk, enum unwind_end end)
{
    walk->end = end;
    return false;
}

static bool covers(const struct code *code, uint64_t address)
{
    return address >= code->is.start && address < code->is.end;
}

/* The answer lasts until the next call. */
static const struct code *find_code(struct walk *walk, uint64_t address)
{
    if (covers(&walk->recent[walk->last_used], address))
        return &walk->recent[walk->last_used];
    for (unsigned i = 0; i < MIN(walk->found_count, RECENT_CODE_COUNT); i++)
        if (covers(&walk->recent[i], address))
            return &walk->recent[walk->last_used = i];
    struct unwind_code found = {0};
    if (!walk->request->find_code(walk->request->user, address, &found))
        return NULL;
    walk->last_used = walk->found_count++ % RECENT_CODE_COUNT;
    walk->recent[walk->last_used] = (struct code){found, found.binary ? rule_cache_of(found.binary) : NULL};
    return &walk->recent[walk->last_used];
}

static enum code_origin origin_of(const struct code *code)
{
    if (code->is.is_generated)
        return CODE_GENERATED;
    return code->is.has_frame_pointers ? CODE_WITH_FRAME_POINTERS : CODE_IN_FILE;
}

static bool read_word(const struct walk *walk, uint64_t address, uint64_t *word)
{
    return memory_read(walk->request->stack, address, word, WORD);
}

static bool need_register(struct walk *walk, unsigned number)
{
    if (!(walk->unread & REGISTER_BIT(number)))
        return registers_know(&walk->registers, number) || stop(walk, UNWIND_NO_RULE);
    walk->unread &= ~REGISTER_BIT(number);
    if (read_word(walk, walk->registers.value[number], &walk->registers.value[number]))
        return true;
    walk->registers.known &= ~REGISTER_BIT(number);
    return stop(walk, UNWIND_UNREADABLE_STACK);
}

static void read_saved_registers(struct walk *walk)
{
    while (walk->unread)
        need_register(walk, __builtin_ctzll(walk->unread));
}

/* `trusted` are the registers of which the rule can say whether they were saved. */
static bool step_by_offsets(struct walk *walk, const struct rule *rule, register_set trusted,
                            struct unwind_frame *frame)
{
    struct registers *registers = &walk->registers;
    if (!need_register(walk, rule->base))
        return false;
    uint64_t frame_address = frame->frame_address = registers->value[rule->base] + rule->offset;
    if (frame_address == registers->value[REGISTER_SP])
        return stop(walk, UNWIND_NO_RULE);
    if (!read_word(walk, frame_address + rule->return_address, &registers->value[REGISTER_PC]))
        return stop(walk, UNWIND_UNREADABLE_STACK);
    registers->value[REGISTER_SP] = frame_address;
    register_set saved = 0;
    for (unsigned i = 0; i < PRESERVED_COUNT; i++)
        if (rule->saved[i]) {
            registers->value[preserved_registers[i]] = frame_address + rule->saved[i];
            saved |= REGISTER_BIT(preserved_registers[i]);
        }
    registers->known = (registers->known & trusted) | saved | REGISTER_BIT(REGISTER_PC) | REGISTER_BIT(REGISTER_SP);
    walk->unread = (walk->unread & trusted) | saved;
    walk->is_return = true;
    return true;
}

static bool step_by_frame_pointer(struct walk *walk, struct unwind_frame *frame)
{
    static const struct rule rule = {RULE_OFFSETS, REGISTER_FP, RETURN_ADDRESS_OFFSET, .saved = {-2 * WORD},
                                     .offset = 2 * WORD};
    if (!need_register(walk, REGISTER_FP))
        return false;
    uint64_t fp = walk->registers.value[REGISTER_FP];
    if ((fp < walk->registers.value[REGISTER_SP] && !walk->may_switch) || fp % WORD)
        return stop(walk, UNWIND_NO_RULE);
    return step_by_offsets(walk, &rule, 0, frame);
}

static bool step_by_expressions(struct walk *walk, const struct cfi_row *row, struct unwind_frame *frame)
{
    read_saved_registers(walk);
    struct cfi_frame callee = {.registers = &walk->registers, .stack = walk->request->stack};
    struct registers caller = walk->registers;
    if (!cfi_find_frame_address(&callee, row))
        return stop(walk, callee.met_unreadable ? UNWIND_UNREADABLE_STACK : UNWIND_NO_RULE);
    caller.value[REGISTER_SP] = frame->frame_address = callee.frame_address;
    caller.known = (caller.known & walk->preserved) | REGISTER_BIT(REGISTER_SP);
    for (unsigned i = 0; i < REGISTER_COUNT; i++) {
        if (!row->registers[i].count ||
            (!walk->is_return && i != REGISTER_PC && cfi_is_outdated(&callee, row->registers[i])))
            continue;
        caller.known &= ~REGISTER_BIT(i);
        if (cfi_recover(&callee, row->registers[i], &caller.value[i]))
            caller.known |= REGISTER_BIT(i);
    }
    if (!registers_know(&caller, REGISTER_PC) || !registers_know(&caller, REGISTER_SP))
        return stop(walk, callee.met_unreadable ? UNWIND_UNREADABLE_STACK : UNWIND_NO_RULE);
    walk->registers = caller;
    walk->is_return = !row->is_signal_frame;
    frame->is_return &= !row->is_signal_frame;
    return true;
}

static bool step_out_of_signal(struct walk *walk, struct unwind_frame *frame)
{
    frame->is_return = false; /* no call came before it */
    if (!signal_frame_read(walk->request->stack, walk->registers.value[REGISTER_SP], &walk->registers))
        return stop(walk, UNWIND_UNREADABLE_STACK);
    frame->frame_address = walk->registers.value[REGISTER_SP];
    walk->unread = 0;
    walk->is_return = false;
    return true;
}

static bool passes_test(struct walk *walk, const struct rule *guess)
{
    uint64_t address;
    if (!read_word(walk, walk->registers.value[REGISTER_SP] + guess->offset + guess->return_address, &address))
        return false;
    const struct code *code = find_code(walk, address - 1);
    if (!code || guess->kind == RULE_IF_CODE)
        return code;
    if (!code->rules || code->is.is_generated)
        return code_may_follow_call(walk->request->text, address);
    return code_may_follow_call(rule_cache_code(code->rules), address - code->is.bias);
}

static bool is_root(struct walk *walk, uint64_t return_address)
{
    const struct code *code = find_code(walk, return_address - 1);
    return code && code->rules && !code->is.is_generated &&
           rule_cache_find(code->rules, return_address - code->is.bias, true, origin_of(code))->kind == RULE_ROOT;
}

/* The nearest return address may be a stale one, so it is believed only if it is that of a thread's first call. */
static bool step_without_rule(struct walk *walk, struct unwind_frame *frame)
{
    for (int words = 1; walk->is_return && words <= ROOT_SEARCH_WORDS; words++) {
        struct rule guess = {RULE_IF_AFTER_CALL, REGISTER_SP, RETURN_ADDRESS_OFFSET, .offset = words * WORD};
        uint64_t address;
        if (!passes_test(walk, &guess))
            continue;
        if (read_word(walk, walk->registers.value[REGISTER_SP] + guess.offset + guess.return_address, &address) &&
            is_root(walk, address))
            return step_by_offsets(walk, &guess, 0, frame);
        break;
    }
    return walk->may_guess ? step_by_frame_pointer(walk, frame) : stop(walk, UNWIND_NO_RULE);
}

static bool step_by_guess(struct walk *walk, struct rule guess, struct unwind_frame *frame)
{
    return passes_test(walk, &guess) ? step_by_offsets(walk, &guess, REGISTER_BIT(REGISTER_FP), frame)
                                     : step_without_rule(walk, frame);
}

/* A call through a bad pointer faults before anything has run, so its return address is on top. */
static bool step_out_of_nowhere(struct walk *walk, struct unwind_frame *frame)
{
    struct rule guess = {RULE_IF_AFTER_CALL, REGISTER_SP, RETURN_ADDRESS_OFFSET, .offset = WORD};
    return !walk->is_return && passes_test(walk, &guess) && step_by_offsets(walk, &guess, walk->preserved, frame);
}

/* The displaced instruction could come from anywhere, but most probes are near a function's entry or exit. */
static bool step_out_of_uprobes_page(struct walk *walk, struct unwind_frame *frame)
{
    for (int words = 1; words <= UPROBES_PAGE_WORDS && !walk->is_return; words++) {
        struct rule guess = {RULE_IF_AFTER_CALL, REGISTER_SP, RETURN_ADDRESS_OFFSET, .offset = words * WORD};
        if (passes_test(walk, &guess))
            return step_by_offsets(walk, &guess, REGISTER_BIT(REGISTER_FP), frame);
    }
    return stop(walk, UNWIND_NO_RULE);
}

static __u64 peek(const void *memory, __u64 address)
{
    uint64_t word;
    return memory_read(memory, address, &word, WORD) ? word : 0;
}

static struct stack_switches *switches_of(struct walk *walk)
{
    const struct unwind_request *request = walk->request;
    if (!walk->knows_switches && request->switches) {
        walk->switches = *request->switches;
    } else if (!walk->knows_switches) {
        uint64_t present = peek(request->stack, request->registers->thread_pointer + PRESENT_GOROUTINE);
        uint64_t running = running_goroutine(peek, request->stack, present);
        if (running)
            find_stack_switches(peek, request->stack, present, running, &walk->switches);
    }
    walk->knows_switches = true;
    return &walk->switches;
}

static bool step_out_of_callback(struct walk *walk, const struct rule *rule, struct unwind_frame *frame)
{
    struct stack_switches *switches = switches_of(walk);
    switches->goroutine_sp = walk->registers.value[REGISTER_SP] + rule->offset;
    walk->registers.value[REGISTER_SP] = switches->thread_sp;
    switches->thread_sp = peek(walk->request->stack, switches->thread_sp);
    return passes_test(walk, rule) ? step_by_offsets(walk, rule, 0, frame) : stop(walk, UNWIND_UNREADABLE_STACK);
}

static bool step_onto_goroutine(struct walk *walk, const struct rule *rule, struct unwind_frame *frame)
{
    struct stack_switches *switches = switches_of(walk);
    if (!switches->goroutine_sp)
        return stop(walk, UNWIND_NO_RULE);
    walk->registers.value[REGISTER_SP] = switches->goroutine_sp - WORD;
    switches->goroutine_sp = 0;
    struct rule from_there = *rule;
    from_there.offset += WORD;
    return passes_test(walk, &from_there) ? step_by_offsets(walk, &from_there, REGISTER_BIT(REGISTER_FP), frame)
                                          : stop(walk, UNWIND_NO_RULE);
}

static bool step_into_host(struct walk *walk, uint64_t host_pc, struct unwind_frame *frame)
{
    const struct code *host = find_code(walk, host_pc);
    const struct rule *rule =
        host && host->rules ? rule_cache_find(host->rules, host_pc - host->is.bias, false, origin_of(host)) : NULL;
    if (!rule || rule->kind != RULE_OFFSETS || !need_register(walk, rule->base))
        return false;
    struct rule from_here = *rule;
    from_here.offset += walk->registers.value[rule->base] - walk->registers.value[REGISTER_SP];
    if (!passes_test(walk, &from_here))
        return false;
    frame->frame_address = walk->registers.value[REGISTER_SP];
    walk->registers.value[REGISTER_PC] = host_pc;
    walk->is_return = false;
    return true;
}

struct handed_step {
    struct frame_step step; /* first, so that a pointer to one is a pointer to the other */
    struct walk *walk;
};

static bool is_native_return(struct frame_step *step, uint64_t address)
{
    const struct code *code = find_code(((struct handed_step *)step)->walk, address - 1);
    return code && code->rules && !code->is.is_generated &&
           code_may_follow_call(rule_cache_code(code->rules), address - code->is.bias);
}

static bool step_by_runtime(struct walk *walk, struct stepper *stepper, struct unwind_frame *frame)
{
    struct registers *registers = &walk->registers;
    struct handed_step handed = {{registers, walk->request->stack, frame, is_native_return, .is_return = true}, walk};
    read_saved_registers(walk);
    frame->stepper = stepper;
    if (!stepper->step(stepper, &handed.step))
        return stop(walk, UNWIND_NO_RULE);
    registers->value[REGISTER_PC] = handed.step.caller_pc;
    registers->value[REGISTER_SP] = frame->frame_address = handed.step.caller_sp;
    registers->value[REGISTER_FP] = handed.step.caller_fp;
    registers->known = REGISTER_BIT(REGISTER_PC) | REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP);
    walk->is_return = handed.step.is_return;
    return true;
}

static bool step(struct walk *walk, const struct code *found, struct unwind_frame *frame)
{
    const struct code copy = *found, *code = &copy;
    if (code->is.stepper)
        return step_by_runtime(walk, code->is.stepper, frame);
    if (code->is.is_uprobes_page)
        return step_out_of_uprobes_page(walk, frame);
    if (code->is.is_root)
        return stop(walk, UNWIND_ROOT);
    if (code->is.host_pc && step_into_host(walk, code->is.host_pc, frame))
        return true;
    /* Otherwise the register may still be a caller's, and the stack would look whole with a frame missing. */
    walk->may_guess =
        code->is.is_generated || code->is.has_frame_pointers || (code->is.binary && binary_is_go(code->is.binary));
    walk->may_switch = code->is.switches_stacks;
    if (!walk->is_return && code->rules &&
        code_is_leaving_signal(rule_cache_code(code->rules), frame->pc - code->is.bias, &walk->registers)) {
        bool has_stepped = step_out_of_signal(walk, frame);
        frame->is_return = true; /* so that it is named by the byte before its pc */
        return has_stepped;
    }
    struct rule from_code;
    const struct rule *rule =
        code->rules ? rule_cache_find(code->rules, frame->pc - code->is.bias, walk->is_return, origin_of(code)) : NULL;
    if (!rule || (rule->kind == RULE_NONE && code->is.is_generated)) {
        from_code = code_rule_in_generated(walk->request->text, frame->pc, walk->is_return, code->is.function_start,
                                           code->is.function_size);
        rule = &from_code;
    }
    switch (rule->kind) {
    case RULE_OFFSETS:
        return step_by_offsets(walk, rule, walk->preserved, frame);
    case RULE_EXPRESSIONS:
        return step_by_expressions(walk, rule->row, frame);
    case RULE_SIGNAL_RETURN:
        return step_out_of_signal(walk, frame);
    case RULE_FRAME_POINTER:
        return step_by_frame_pointer(walk, frame);
    case RULE_NEVER_RETURNS:
        return step_without_rule(walk, frame);
    case RULE_OFF_GOROUTINE:
        return step_onto_goroutine(walk, rule, frame);
    case RULE_IN_CALLBACK:
        return step_out_of_callback(walk, rule, frame);
    case RULE_IF_CODE:
    case RULE_IF_AFTER_CALL:
        return step_by_guess(walk, *rule, frame);
    default:
        return stop(walk, rule->kind == RULE_ROOT ? UNWIND_ROOT : UNWIND_NO_RULE);
    }
}

enum unwind_end unwind(const struct unwind_request *request, struct unwind_frame *frames, size_t *count)
{
    struct walk walk = {.request = request, .registers = *request->registers, .is_return = request->starts_at_return};
    for (unsigned i = 0; i < PRESERVED_COUNT; i++)
        walk.preserved |= REGISTER_BIT(preserved_registers[i]);
    for (*count = 0; *count < UNWIND_MAX_FRAMES;) {
        uint64_t pc = walk.registers.value[REGISTER_PC];
        const struct code *code = find_code(&walk, pc - walk.is_return);
        /* A word of the stack that leads nowhere is no frame, but the place where a thread really was is one. */
        if (!code && *count && walk.is_return)
            return UNWIND_UNMAPPED_CODE;
        if (request->all_registers) {
            read_saved_registers(&walk);
            request->all_registers[*count] = walk.registers;
            walk.registers.vectors = NULL;
        }
        struct unwind_frame *frame = &frames[(*count)++];
        *frame = (struct unwind_frame){.pc = pc, .owner = code ? code->is.owner : NULL, .is_return = walk.is_return};
        if (!code && !step_out_of_nowhere(&walk, frame))
            return UNWIND_UNMAPPED_CODE;
        if (!code)
            continue;
        if (*count == 1 && code->rules &&
            code_begins_thread(rule_cache_code(code->rules), pc - code->is.bias, &walk.registers))
            return UNWIND_ROOT;
        if (!step(&walk, code, frame))
            return walk.end;
    }
    return UNWIND_TOO_DEEP;
}

const char *unwind_end_reason(enum unwind_end end)
{
    static const char *const reasons[UNWIND_END_COUNT] = {
        [UNWIND_ROOT] = "reached the root",
        [UNWIND_NO_RULE] = "no unwind rule",
        [UNWIND_UNREADABLE_STACK] = "stack not readable",
        [UNWIND_UNMAPPED_CODE] = "address outside any code",
        [UNWIND_TOO_DEEP] = "too many frames",
    };
    return reasons[end];
}
