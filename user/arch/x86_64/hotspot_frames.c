#include "arch/hotspot_frames.h"

#include <glib.h>
#include <string.h>

#include "arch/instruction.h"

enum {
    WORD = sizeof(uint64_t),
    LONGEST_PROLOGUE = 512,
    EPILOGUE_INSTRUCTIONS = 6,
    /* In an interpreted frame, from its frame pointer. */
    CALLER_SP_SLOT = -1 * WORD,
    METHOD_SLOT = -3 * WORD,
    BYTECODE_SLOT = -8 * WORD, /* one word higher in Java 8 */
};

#define FRAME_PUSH "\x50\x55\x48\x8b\xec" /* push %rax; push %rbp; mov %rsp, %rbp */

static uint64_t register_of(const struct java_frame *frame, unsigned number)
{
    return !frame->is_return && registers_know(frame->registers, number) ? frame->registers->value[number] : 0;
}

static struct caller_guess with_return_at(const struct java_frame *frame, uint64_t slot, bool has_saved_fp)
{
    return (struct caller_guess){memory_word(frame->stack, slot), slot + WORD,
                                 has_saved_fp ? memory_word(frame->stack, slot - WORD) : frame->at.fp};
}

struct caller_guess hotspot_caller_by_size(const struct java_frame *frame, int64_t size)
{
    return with_return_at(frame, frame->at.sp + size - WORD, size > WORD);
}

struct caller_guess hotspot_caller_by_frame_pointer(const struct java_frame *frame)
{
    return frame->at.fp >= frame->at.sp ? with_return_at(frame, frame->at.fp + WORD, true) : (struct caller_guess){0};
}

struct caller_guess hotspot_caller_in_prologue(const struct java_frame *frame, uint64_t start)
{
    uint8_t bytes[LONGEST_PROLOGUE];
    size_t size = frame->code->read(frame->code, start, bytes, MIN(frame->at.pc - start, sizeof bytes));
    int64_t depth = 0;
    bool has_changed_fp = false;
    struct instruction one;
    for (size_t at = 0; at < size && instruction_decode(bytes + at, size - at, start + at, &one); at += one.length) {
        depth -= one.flow == FLOW_NEXT ? one.stack_change : 0;
        has_changed_fp |= one.written_registers >> REGISTER_RBP & 1;
    }
    return with_return_at(frame, frame->at.sp + depth, has_changed_fp);
}

/* The poll for a safepoint comes between `pop %rbp` and `ret`. */
bool hotspot_caller_in_epilogue(const struct java_frame *frame, struct caller_guess *guess)
{
    uint8_t bytes[EPILOGUE_INSTRUCTIONS * INSTRUCTION_MAX_LENGTH];
    size_t size = frame->code->read(frame->code, frame->at.pc, bytes, sizeof bytes), at = 0;
    bool pops = size && bytes[0] == 0x5d;
    struct instruction one;
    for (int i = 0; i < EPILOGUE_INSTRUCTIONS && instruction_decode(bytes + at, size - at, 0, &one);
         i++, at += one.length) {
        if (one.flow == FLOW_RETURN) {
            *guess = with_return_at(frame, frame->at.sp + (pops ? WORD : 0), pops);
            return true;
        }
        if ((one.flow != FLOW_NEXT && one.flow != FLOW_BRANCH) ||
            ((one.written_registers >> REGISTER_RSP & 1) && (i || !pops)))
            break;
    }
    return false;
}

/* While arguments are moved, the return address is in %rax, and the caller's stack pointer in %r13. */
size_t hotspot_callers_without_frame(const struct java_frame *frame, struct caller_guess guesses[MAX_CALLER_GUESSES])
{
    struct caller_guess on_top = with_return_at(frame, frame->at.sp, false);
    uint64_t popped = register_of(frame, REGISTER_RAX), caller_sp = register_of(frame, REGISTER_R13), fp = frame->at.fp;
    const struct caller_guess all[] = {
        on_top, {on_top.pc, caller_sp, fp}, {popped, caller_sp, fp}, {popped, frame->at.sp, fp}};
    memcpy(guesses, all, sizeof all);
    return G_N_ELEMENTS(all);
}

size_t hotspot_find_frame_push(const uint8_t *code, size_t size)
{
    const uint8_t *found = memmem(code, size, FRAME_PUSH, strlen(FRAME_PUSH));
    return found ? (size_t)(found - code) : size;
}

static struct interpreted_frame before_frame(const struct java_frame *frame, uint64_t frame_push)
{
    uint64_t sp = register_of(frame, REGISTER_R13), fp = frame->at.fp;
    uint64_t top = frame->at.sp + (frame->at.pc == frame_push + 2 ? WORD : 0);
    return (struct interpreted_frame){
        register_of(frame, REGISTER_RBX), .guess_count = 2,
        .guesses = {{memory_word(frame->stack, top), sp, fp}, {register_of(frame, REGISTER_RAX), sp, fp}}};
}

/* A return ends in `leave; pop %r13; mov %rbx, %rsp; jmp *%r13`. */
static bool has_left_frame(const struct java_frame *frame, struct caller_guess *guess)
{
    static const char ending[] = "\x41\x5d\x48\x8b\xe3\x41\xff\xe5";
    static const size_t starts[] = {0, 2, 5};
    char bytes[sizeof ending - 1];
    bool is_read = !frame->is_return && memory_read(frame->code, frame->at.pc, bytes, sizeof bytes);
    for (size_t i = 0; is_read && i < G_N_ELEMENTS(starts); i++) {
        *guess = (struct caller_guess){i ? register_of(frame, REGISTER_R13) : memory_word(frame->stack, frame->at.sp),
                                       register_of(frame, REGISTER_RBX), frame->at.fp};
        if (!memcmp(bytes, ending + starts[i], sizeof bytes - starts[i]))
            return true;
    }
    return false;
}

struct interpreted_frame hotspot_read_interpreted(const struct java_frame *frame, uint64_t frame_push, bool is_8)
{
    struct interpreted_frame found = {.guess_count = 1};
    uint64_t sp = frame->at.sp, fp = frame->at.fp, bytecode_slot = fp + BYTECODE_SLOT + (is_8 ? WORD : 0);
    if (!frame->is_return && frame->at.pc < frame_push + strlen(FRAME_PUSH))
        return before_frame(frame, frame_push);
    if (has_left_frame(frame, found.guesses))
        return found;
    found.guesses[0] = hotspot_caller_by_frame_pointer(frame);
    found.guesses[0].sp =
        sp <= fp + CALLER_SP_SLOT ? memory_word(frame->stack, fp + CALLER_SP_SLOT) : register_of(frame, REGISTER_R13);
    found.method =
        sp <= fp + METHOD_SLOT ? memory_word(frame->stack, fp + METHOD_SLOT) : register_of(frame, REGISTER_RBX);
    found.bytecodes[0] = register_of(frame, REGISTER_R13);
    found.bytecodes[1] = sp <= bytecode_slot ? memory_word(frame->stack, bytecode_slot) : 0;
    return found;
}

uint64_t hotspot_call_target(const struct memory *code, uint64_t return_address)
{
    struct {
        uint8_t move[2]; /* to %r10, before a call through that */
        uint64_t far;
        uint8_t call[3];
    } __attribute__((packed)) before;
    if (!memory_read(code, return_address - sizeof before, &before, sizeof before))
        return 0;
    if (!memcmp(before.move, "\x49\xba", 2) && !memcmp(before.call, "\x41\xff\xd2", 3))
        return before.far;
    const uint8_t *call = (const uint8_t *)(&before + 1) - 5;
    int32_t distance;
    memcpy(&distance, call + 1, sizeof distance);
    return *call == 0xe8 ? return_address + distance : 0;
}
