#include "arch/unwind_code.h"

#include <Zydis/Zydis.h>
#include <glib.h>
#include <string.h>
#include <sys/ucontext.h>

enum {
    WORD = 8,
    CALL_ALIGNMENT = 16,
    STEPS_IN_FILE = 256, /* done once for each address */
    STEPS_IN_SEARCH = 2048,
    STEPS_IN_GENERATED = 32, /* done for each sample */
    MOST_BRANCHES = 16,
    ENTRY_CODE_SIZE = 128,
    LONGEST_LEAF = 4096,
    CALLBACK_FRAME_SIZE = 5 * WORD, /* of Go's cgocallback */
    LONGEST_CALL = 7,               /* without its prefixes */
    /* CPython's: sub $8,%rsp; call *%rcx; add $8,%rsp; ret */
    TRAMPOLINE_SIZE = 11,
    TRAMPOLINE_CALL = 4,
    TRAMPOLINE_RETURN = 6,
    /* The two forms that code_is_signal_return() knows. */
    LONG_SIGNAL_RETURN_SIZE = 9,
    SHORT_SIGNAL_RETURN_SIZE = 7,
};

#define NO_SLOT INT64_MIN
#define TRAMPOLINE_TAIL "\x48\x83\xc4\x08\xc3"
/* No instruction. It follows the one call in each of the stubs through which LLVM compiles a function on demand. */
#define LAZY_CALL_PADDING "\xc4\xf1"
#define HAS_BYTES(code, address, literal) has_bytes(code, address, literal, sizeof(literal) - 1)

const uint8_t preserved_registers[PRESERVED_COUNT] = {REGISTER_RBP, REGISTER_RBX, REGISTER_R12,
                                                      REGISTER_R13, REGISTER_R14, REGISTER_R15};

static const struct rule by_frame_pointer = {.kind = RULE_FRAME_POINTER};

static bool has_bytes(const struct memory *code, uint64_t address, const char *bytes, size_t size)
{
    char found[ZYDIS_MAX_INSTRUCTION_LENGTH];
    return code && memory_read(code, address, found, size) && memcmp(found, bytes, size) == 0;
}

/* Decodes from a window of the code, since each read of a live process is a system call. */
struct reader {
    const struct memory *code;
    uint64_t start;
    size_t size;
    uint8_t window[256];
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static bool decode(struct reader *reader, uint64_t address)
{
    uint64_t offset = address - reader->start;
    if (offset >= reader->size || reader->size - offset < ZYDIS_MAX_INSTRUCTION_LENGTH) {
        reader->start = address;
        reader->size = reader->code->read(reader->code, address, reader->window, sizeof reader->window);
        offset = 0;
    }
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, reader->window + offset, reader->size - offset,
                                               &reader->instruction, reader->operands));
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static bool is_stack_slot(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.base == ZYDIS_REGISTER_RSP &&
           operand->mem.index == ZYDIS_REGISTER_NONE;
}

static bool is_branch(const struct reader *reader)
{
    return reader->instruction.meta.category == ZYDIS_CATEGORY_COND_BR &&
           reader->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
}

static bool writes_stack_pointer(const struct reader *reader)
{
    for (unsigned i = 0; i < reader->instruction.operand_count; i++)
        if (is_register(&reader->operands[i], ZYDIS_REGISTER_RSP) &&
            reader->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
            return true;
    return false;
}

/*
 * A dry run from the pc onward, until the code returns or sets up its frame: either shows where the return address
 * lies. Positions are counted from the stack pointer at the start.
 */
struct dry_run {
    struct reader reader;
    uint64_t next;
    int64_t sp;
    int64_t fp_stored_at; /* where the run itself saved the frame pointer */
    int64_t caller_fp_at; /* where it loaded a frame pointer from that was saved before the run */
    bool passes_calls, has_passed_call;
    uint64_t branches[MOST_BRANCHES];
    unsigned branch_count;
    bool is_over;
    struct rule rule;
};

static struct rule by_stack_pointer(enum rule_kind kind, int64_t offset)
{
    return (struct rule){.kind = kind, .base = REGISTER_SP, .return_address = RETURN_ADDRESS_OFFSET, .offset = offset};
}

static void conclude(struct dry_run *run, enum rule_kind kind, int64_t return_address_at)
{
    run->is_over = true;
    int64_t frame_address = return_address_at + WORD;
    int64_t saved_fp = run->caller_fp_at == NO_SLOT ? 0 : run->caller_fp_at - frame_address;
    if (return_address_at < 0 || saved_fp != (int16_t)saved_fp)
        return;
    run->rule = by_stack_pointer(run->has_passed_call ? RULE_IF_AFTER_CALL : kind, frame_address);
    run->rule.saved[0] = saved_fp;
}

static void load_frame_pointer(struct dry_run *run, int64_t position)
{
    if (position != run->fp_stored_at)
        run->caller_fp_at = position;
}

/* HotSpot sets up a frame by copying the stack pointer, and then adding the frame's size. */
static int64_t frame_pointer_addend(const struct reader *reader)
{
    bool adds = reader->instruction.mnemonic == ZYDIS_MNEMONIC_ADD &&
                is_register(&reader->operands[0], ZYDIS_REGISTER_RBP) &&
                reader->operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    return adds ? reader->operands[1].imm.value.s : 0;
}

static void set_up_frame(struct dry_run *run, int64_t position)
{
    /* After a call this is the next function's prologue: the call never returns. */
    if (run->has_passed_call) {
        run->is_over = true;
        return;
    }
    if (decode(&run->reader, run->next))
        position += frame_pointer_addend(&run->reader);
    load_frame_pointer(run, position);
    conclude(run, RULE_IF_CODE, position + WORD);
}

static bool follows_copy_of_stack_pointer(const struct dry_run *run)
{
    uint64_t copy = run->next - run->reader.instruction.length - 3;
    return HAS_BYTES(run->reader.code, copy, "\x48\x89\xe5") || HAS_BYTES(run->reader.code, copy, "\x48\x8b\xec");
}

static void follow_data(struct dry_run *run)
{
    const ZydisDecodedOperand *to = &run->reader.operands[0], *from = &run->reader.operands[1];
    ZydisMnemonic mnemonic = run->reader.instruction.mnemonic;
    bool is_move = mnemonic == ZYDIS_MNEMONIC_MOV, is_lea = mnemonic == ZYDIS_MNEMONIC_LEA;
    bool is_sum = mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB;
    if (is_sum && is_register(to, ZYDIS_REGISTER_RSP) && from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        run->sp += mnemonic == ZYDIS_MNEMONIC_ADD ? from->imm.value.s : -from->imm.value.s;
    else if (is_lea && is_register(to, ZYDIS_REGISTER_RSP) && is_stack_slot(from))
        run->sp += from->mem.disp.value;
    else if (is_move && is_register(to, ZYDIS_REGISTER_RBP) && is_register(from, ZYDIS_REGISTER_RSP))
        set_up_frame(run, run->sp);
    else if (is_lea && is_register(to, ZYDIS_REGISTER_RBP) && is_stack_slot(from))
        set_up_frame(run, run->sp + from->mem.disp.value);
    else if (is_move && is_register(to, ZYDIS_REGISTER_RBP) && is_stack_slot(from))
        load_frame_pointer(run, run->sp + from->mem.disp.value);
    else if (is_move && is_stack_slot(to) && is_register(from, ZYDIS_REGISTER_RBP))
        run->fp_stored_at = run->sp + to->mem.disp.value;
    else if (frame_pointer_addend(&run->reader) > 0 && follows_copy_of_stack_pointer(run))
        set_up_frame(run, run->sp + frame_pointer_addend(&run->reader));
    else
        run->is_over = writes_stack_pointer(&run->reader);
}

/* A branch is not taken at first, but only when a loop comes back to it. */
static void follow_branch(struct dry_run *run)
{
    for (unsigned i = 0; i < run->branch_count; i++)
        if (run->branches[i] == run->next) {
            run->branches[i] = run->branches[--run->branch_count];
            run->next += run->reader.operands[0].imm.value.u;
            return;
        }
    if (run->branch_count < MOST_BRANCHES)
        run->branches[run->branch_count++] = run->next;
}

static void follow(struct dry_run *run)
{
    const ZydisDecodedInstruction *instruction = &run->reader.instruction;
    const ZydisDecodedOperand *first = &run->reader.operands[0];
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ:
        run->sp -= WORD;
        if (is_register(first, ZYDIS_REGISTER_RBP))
            run->fp_stored_at = run->sp;
        break;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPFQ:
        if (is_register(first, ZYDIS_REGISTER_RBP))
            load_frame_pointer(run, run->sp);
        run->sp += WORD;
        break;
    case ZYDIS_MNEMONIC_RET:
        conclude(run, RULE_IF_CODE, run->sp);
        break;
    case ZYDIS_MNEMONIC_JMP:
        /* An indirect one may be a stub's tail call, or a switch inside a frame. */
        if (first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            run->next += first->imm.value.u;
        else
            conclude(run, RULE_IF_AFTER_CALL, MAX(run->sp, 0));
        break;
    case ZYDIS_MNEMONIC_CALL:
        run->has_passed_call = true;
        run->is_over = !run->passes_calls && !HAS_BYTES(run->reader.code, run->next, TRAMPOLINE_TAIL);
        break;
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
        run->is_over = true;
        break;
    default:
        if (is_branch(&run->reader))
            follow_branch(run);
        else
            follow_data(run);
    }
}

static bool leaves_frame(const struct reader *reader)
{
    const ZydisDecodedOperand *from = &reader->operands[1];
    bool uses_frame_pointer = is_register(from, ZYDIS_REGISTER_RBP) ||
                              (from->type == ZYDIS_OPERAND_TYPE_MEMORY && from->mem.base == ZYDIS_REGISTER_RBP);
    return reader->instruction.mnemonic == ZYDIS_MNEMONIC_LEAVE ||
           (is_register(&reader->operands[0], ZYDIS_REGISTER_RSP) && uses_frame_pointer);
}

/*
 * Tries each way through the code until one returns. A way can also end in a trap, in a loop, or in a call that never
 * returns, after which it strays into other code. So a way without calls is believed first.
 */
static struct rule search_paths(struct dry_run first)
{
    g_autoptr(GArray) forks = g_array_new(false, false, sizeof(struct dry_run));
    g_autoptr(GArray) after_calls = g_array_new(false, false, sizeof(struct dry_run));
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    struct rule doubtful = {.kind = RULE_NEVER_RETURNS};
    g_array_append_val(forks, first);
    while (forks->len || after_calls->len) {
        GArray *waiting = forks->len ? forks : after_calls;
        size_t index = waiting == forks ? forks->len - 1 : 0;
        struct dry_run run = g_array_index(waiting, struct dry_run, index);
        g_array_remove_index(waiting, index);
        while (!run.is_over && g_hash_table_size(visited) < STEPS_IN_SEARCH) {
            bool is_new = g_hash_table_add(visited, GSIZE_TO_POINTER(run.next));
            if (!is_new || !decode(&run.reader, run.next))
                break;
            run.next += run.reader.instruction.length;
            if (is_branch(&run.reader)) {
                struct dry_run taken = run;
                taken.next += run.reader.operands[0].imm.value.u;
                g_array_append_val(forks, taken);
                continue;
            }
            follow(&run);
            if (run.reader.instruction.mnemonic == ZYDIS_MNEMONIC_CALL) {
                g_array_append_val(after_calls, run);
                break;
            }
        }
        if (run.is_over && leaves_frame(&run.reader))
            return by_frame_pointer;
        if (run.rule.kind != RULE_FRAME_POINTER && run.reader.instruction.mnemonic != ZYDIS_MNEMONIC_JMP)
            return run.rule;
        if (run.rule.kind != RULE_FRAME_POINTER && doubtful.kind == RULE_NEVER_RETURNS)
            doubtful = run.rule;
    }
    return doubtful;
}

static struct rule rule_by_dry_run(const struct memory *code, uint64_t pc, bool is_return, bool is_generated)
{
    /* The run stops at a call in generated code, whose own conventions may let a callee pop its arguments. */
    struct dry_run run = {.reader.code = code,
                          .next = pc,
                          .fp_stored_at = NO_SLOT,
                          .caller_fp_at = NO_SLOT,
                          .passes_calls = !is_generated,
                          .has_passed_call = is_return,
                          .rule = by_frame_pointer};
    if (!is_generated)
        return search_paths(run);
    for (unsigned steps = 0; steps < STEPS_IN_GENERATED && !run.is_over && decode(&run.reader, run.next); steps++) {
        run.next += run.reader.instruction.length;
        follow(&run);
    }
    return run.rule;
}

struct rule code_rule_in_file(const struct memory *code, uint64_t pc, bool is_return)
{
    struct rule rule = rule_by_dry_run(code, pc, is_return, false);
    /*
     * Padding after a call, with a misaligned frame, means that the call never returns, and that the run has strayed
     * into the next function.
     */
    struct reader reader = {.code = code};
    bool has_strayed = is_return && rule.offset % CALL_ALIGNMENT && decode(&reader, pc) &&
                       reader.instruction.mnemonic == ZYDIS_MNEMONIC_NOP;
    return has_strayed ? (struct rule){.kind = RULE_NEVER_RETURNS} : rule;
}

static const struct rule by_trusted_frame_pointer = {RULE_OFFSETS, REGISTER_FP, RETURN_ADDRESS_OFFSET,
                                                     .saved = {-2 * WORD}, .offset = 2 * WORD};

struct rule code_rule_across_stacks(const struct memory *code, uint64_t pc, bool is_return)
{
    struct rule rule = is_return ? by_frame_pointer : code_rule_in_file(code, pc, false);
    if (rule.kind != RULE_FRAME_POINTER && rule.kind != RULE_NEVER_RETURNS)
        return rule;
    return by_trusted_frame_pointer;
}

/* Loading the stack pointer leaves one stack, and the next load comes back. */
static unsigned switches_before(const struct memory *code, uint64_t function_start, uint64_t pc)
{
    struct reader reader = {.code = code};
    unsigned loads = 0;
    for (uint64_t at = function_start; at < pc && decode(&reader, at); at += reader.instruction.length)
        loads +=
            reader.instruction.mnemonic == ZYDIS_MNEMONIC_MOV && is_register(&reader.operands[0], ZYDIS_REGISTER_RSP);
    return loads;
}

bool code_rule_off_goroutine(const struct memory *code, uint64_t function_start, uint64_t function_size, uint64_t pc,
                             bool is_return, bool notes_caller, struct rule *rule)
{
    if (function_size > LONGEST_LEAF)
        return false;
    unsigned switches = switches_before(code, function_start, pc);
    if (switches != 1) {
        /*
         * Calls after the second switch are on the path for a thread that was on its own stack already. That path moves
         * the stack pointer, so they get no rule.
         */
        *rule = (struct rule){.kind = RULE_NONE};
        return is_return && switches;
    }
    bool has_frame = !notes_caller && HAS_BYTES(code, function_start, "\x55\x48\x89\xe5");
    /* Just before the way back, the thread counts as being on the goroutine again. */
    if (has_frame && !is_return && switches_before(code, pc, pc + 1)) {
        *rule = by_trusted_frame_pointer;
        return true;
    }
    *rule = by_stack_pointer(RULE_OFF_GOROUTINE, notes_caller ? 0 : has_frame ? 2 * WORD : WORD);
    rule->saved[0] = has_frame ? -2 * WORD : 0;
    return true;
}

bool code_rule_in_callback(const struct memory *code, uint64_t function_start, uint64_t function_size, uint64_t pc,
                           struct rule *rule)
{
    if (function_size > LONGEST_LEAF || switches_before(code, function_start, pc) != 1)
        return false;
    *rule = by_stack_pointer(RULE_IN_CALLBACK, CALLBACK_FRAME_SIZE);
    rule->saved[0] = -2 * WORD;
    return true;
}

struct rule code_rule_in_generated(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                   uint64_t function_size)
{
    /* CPython's trampoline is also known by its size alone, since the process and its code may be gone. */
    uint64_t offset = pc - function_start;
    bool is_trampoline = function_size == TRAMPOLINE_SIZE;
    if (is_trampoline && offset == TRAMPOLINE_RETURN && is_return)
        return by_stack_pointer(RULE_IF_CODE, 2 * WORD);
    if (is_return && !function_size && HAS_BYTES(code, pc, LAZY_CALL_PADDING))
        return by_stack_pointer(RULE_IF_CODE, WORD);
    if (is_return)
        return function_size <= 2 * TRAMPOLINE_SIZE && HAS_BYTES(code, pc, TRAMPOLINE_TAIL)
                   ? by_stack_pointer(RULE_IF_CODE, 2 * WORD)
                   : by_frame_pointer;
    struct rule rule = code ? rule_by_dry_run(code, pc, false, true) : by_frame_pointer;
    if (rule.kind != RULE_FRAME_POINTER || !function_size)
        return rule;
    if (is_trampoline)
        return by_stack_pointer(RULE_IF_AFTER_CALL,
                                offset == TRAMPOLINE_CALL || offset == TRAMPOLINE_RETURN ? 2 * WORD : WORD);
    return offset == 0 ? by_stack_pointer(RULE_IF_CODE, WORD) : rule;
}

static bool ends_block(const ZydisDecodedInstruction *instruction)
{
    ZydisInstructionCategory category = instruction->meta.category;
    return category == ZYDIS_CATEGORY_CALL || category == ZYDIS_CATEGORY_RET || category == ZYDIS_CATEGORY_COND_BR ||
           category == ZYDIS_CATEGORY_UNCOND_BR;
}

static bool leaves_stack_alone(struct reader *reader, uint64_t start, uint64_t size)
{
    for (uint64_t offset = 0; offset < size; offset += reader->instruction.length)
        if (offset > LONGEST_LEAF || !decode(reader, start + offset) ||
            (reader->instruction.mnemonic != ZYDIS_MNEMONIC_RET && writes_stack_pointer(reader)))
            return false;
    return true;
}

struct rule code_rule_by_prologue(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                  uint64_t function_size)
{
    static const struct rule none = {.kind = RULE_NONE};
    struct dry_run run = {
        .reader.code = code, .next = function_start, .fp_stored_at = NO_SLOT, .caller_fp_at = NO_SLOT};
    for (unsigned steps = 0; steps < STEPS_IN_FILE && run.next != pc; steps++) {
        if (!decode(&run.reader, run.next))
            return none;
        if (ends_block(&run.reader.instruction))
            break;
        run.next += run.reader.instruction.length;
        follow(&run);
        if (run.is_over)
            return none;
    }
    bool is_past_prologue = run.next != pc;
    if (run.sp > 0 || (is_past_prologue && !run.sp && !leaves_stack_alone(&run.reader, function_start, function_size)))
        return none;
    if (!is_return) {
        struct rule by_epilogue = rule_by_dry_run(code, pc, false, true);
        if (by_epilogue.kind == RULE_IF_CODE)
            return by_epilogue;
    }
    struct rule rule = by_stack_pointer(RULE_IF_AFTER_CALL, WORD - run.sp);
    if (run.fp_stored_at != NO_SLOT)
        rule.saved[0] = CLAMP(run.fp_stored_at - WORD, INT16_MIN, 0);
    return rule;
}

struct rule code_rule_without_exit(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                   uint64_t function_size)
{
    struct rule rule = code_rule_by_prologue(code, pc, is_return, function_start, function_size);
    if (rule.kind != RULE_NONE)
        return rule;
    struct reader reader = {.code = code};
    for (uint64_t at = function_start; at < pc && decode(&reader, at) && !ends_block(&reader.instruction);
         at += reader.instruction.length) {
        if (reader.instruction.mnemonic == ZYDIS_MNEMONIC_MOV && is_register(&reader.operands[0], ZYDIS_REGISTER_RBP) &&
            is_register(&reader.operands[1], ZYDIS_REGISTER_RSP))
            return by_frame_pointer;
    }
    return (struct rule){.kind = RULE_NEVER_RETURNS};
}

bool code_may_follow_call(const struct memory *code, uint64_t address)
{
    uint8_t bytes[LONGEST_CALL];
    if (!code || !memory_read(code, address - sizeof bytes, bytes, sizeof bytes))
        return true;
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    for (size_t length = sizeof bytes; length >= 2; length--) {
        const uint8_t *start = bytes + sizeof bytes - length;
        ZydisDecodedInstruction instruction;
        if ((*start == 0xe8 || *start == 0xff) &&
            ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, start, length, &instruction)) &&
            instruction.mnemonic == ZYDIS_MNEMONIC_CALL && instruction.length == length)
            return true;
    }
    return code_is_signal_return(code, address);
}

bool code_is_process_entry(const struct memory *code, uint64_t entry, uint64_t address)
{
    if (address - entry >= ENTRY_CODE_SIZE)
        return false;
    /* Libraries often have an entry point that means nothing. A real one clears %rbp, or passes %rsp on. */
    uint64_t next = entry + (HAS_BYTES(code, entry, "\xf3\x0f\x1e\xfa") ? 4 : 0);
    if (!HAS_BYTES(code, next, "\x31\xed") && !HAS_BYTES(code, next, "\x48\x31\xed") &&
        !HAS_BYTES(code, next, "\x48\x89\xe7"))
        return false;
    struct reader reader = {.code = code};
    while (decode(&reader, next)) {
        next += reader.instruction.length;
        if (address < next)
            return true;
        ZydisMnemonic mnemonic = reader.instruction.mnemonic;
        if (mnemonic == ZYDIS_MNEMONIC_JMP || mnemonic == ZYDIS_MNEMONIC_HLT || mnemonic == ZYDIS_MNEMONIC_RET)
            break;
    }
    return false;
}

/* A system call leaves its return address in %rcx. That spares most samples a look at the code. */
static bool is_just_after_system_call(const struct registers *registers)
{
    return registers_know(registers, REGISTER_RCX) && registers->value[REGISTER_RCX] == registers->value[REGISTER_PC];
}

/* The system call has given 0. glibc goes on with test, jl, jz; and musl with test, jnz, xor %ebp,%ebp. */
bool code_begins_thread(const struct memory *code, uint64_t pc, const struct registers *registers)
{
    if (!registers_know(registers, REGISTER_RAX) || registers->value[REGISTER_RAX] ||
        !is_just_after_system_call(registers))
        return false;
    return (HAS_BYTES(code, pc - 2, "\x0f\x05\x48\x85\xc0\x7c") && HAS_BYTES(code, pc + 5, "\x74\x01\xc3\x31\xed")) ||
           (HAS_BYTES(code, pc - 2, "\x0f\x05\x85\xc0\x75") && HAS_BYTES(code, pc + 4, "\x31\xed"));
}

/* musl's clone(): xor %ebp,%ebp; pop %rdi; call *%r9 */
bool code_is_thread_entry(const struct memory *code, uint64_t return_address)
{
    return HAS_BYTES(code, return_address - 6, "\x31\xed\x5f\x41\xff\xd1");
}

/* runtime.goexit, for a file without symbols: padding, nop, call, nop, padding. Goroutines "return" to the call. */
bool code_is_goroutine_exit(const struct memory *code, uint64_t return_address)
{
    return HAS_BYTES(code, return_address - 2, "\xcc\x90\xe8") && HAS_BYTES(code, return_address + 5, "\x90\xcc");
}

/* mov $SYS_rt_sigreturn, %rax or %eax; syscall. Only glibc describes this in CFI. */
bool code_is_signal_return(const struct memory *code, uint64_t pc)
{
    return HAS_BYTES(code, pc, "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05") ||
           HAS_BYTES(code, pc, "\xb8\x0f\x00\x00\x00\x0f\x05");
}

/* Another function can begin at the same pc, so the code alone does not tell. */
bool code_is_leaving_signal(const struct memory *code, uint64_t pc, const struct registers *registers)
{
    return is_just_after_system_call(registers) && (code_is_signal_return(code, pc - LONG_SIGNAL_RETURN_SIZE) ||
                                                    code_is_signal_return(code, pc - SHORT_SIGNAL_RETURN_SIZE));
}

bool signal_frame_read(const struct memory *stack, uint64_t sp, struct registers *registers)
{
    static const uint8_t order[REGISTER_COUNT] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                                  REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                                  REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP, REG_EFL};
    gregset_t saved;
    if (!memory_read(stack, sp + offsetof(ucontext_t, uc_mcontext.gregs), saved, sizeof saved))
        return false;
    *registers = (struct registers){.known = REGISTERS_ALL, .thread_pointer = registers->thread_pointer};
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        registers->value[i] = saved[order[i]];
    return true;
}
