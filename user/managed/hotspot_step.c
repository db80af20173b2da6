/* Unwinds one frame in the code cache. A caller is believed only if its address is one to return to. */
#include "arch/hotspot_frames.h"
#include "arch/unwind_code.h"
#include "bpf/trail.h"
#include "managed/hotspot_vm.h"

enum {
    WORD = sizeof(uint64_t),
    MAX_PUSHED_WORDS = 4, /* that compiled code may have beyond its frame */
    SEARCHED_WORDS = 48,
    FOLLOWS_CALL = 1,
    FOLLOWS_NO_CALL,
};

static bool is_deopt_handler(const struct blob *blob, uint64_t pc)
{
    return blob->kind == BLOB_COMPILED && (pc == blob->deopt_handlers[0] || pc == blob->deopt_handlers[1]);
}

/* The interpreter pushes its return addresses from a table, and deoptimisation replaces others. */
static bool is_return_address(struct hotspot *vm, uint64_t pc)
{
    struct blob blob = hotspot_blob_at(vm, pc - 1);
    if (!blob.kind || blob.kind == BLOB_INTERPRETER || is_deopt_handler(&blob, pc))
        return blob.kind;
    uint64_t key = trail_mix(blob.identity, pc);
    unsigned verdict = GPOINTER_TO_UINT(memo_get(vm->returns, key));
    if (!verdict) {
        verdict = code_may_follow_call(vm->memory, pc) ? FOLLOWS_CALL : FOLLOWS_NO_CALL;
        memo_put(vm->returns, key, GUINT_TO_POINTER(verdict));
    }
    return verdict == FOLLOWS_CALL;
}

/* A word in the code cache that is no return address is a barrier, beyond which a virtual thread's frames are in the
 * heap. */
static bool find_by_size(struct hotspot *vm, const struct java_frame *frame, const struct blob *blob,
                         struct caller_guess *caller)
{
    for (int pushed = 0; pushed <= MAX_PUSHED_WORDS; pushed++) {
        *caller = hotspot_caller_by_size(frame, blob->frame_size + (int64_t)pushed * WORD);
        if (is_return_address(vm, caller->pc))
            return true;
        if (!pushed && hotspot_blob_at(vm, caller->pc).kind == BLOB_STUB)
            return false;
    }
    return false;
}

/* For a mere guess: whether the caller has a sound frame there too. */
static bool holds_up(struct hotspot *vm, const struct java_frame *callee, struct caller_guess guess)
{
    if (guess.sp < callee->at.sp || !is_return_address(vm, guess.pc))
        return false;
    struct blob blob = hotspot_blob_at(vm, guess.pc - 1);
    struct java_frame frame = {callee->registers, callee->stack, callee->code, guess, true};
    if (blob.kind == BLOB_COMPILED)
        return find_by_size(vm, &frame, &blob, &guess);
    return blob.kind != BLOB_INTERPRETER ||
           hotspot_method_at(vm, hotspot_read_interpreted(&frame, 0, vm->layout.is_8).method);
}

static bool choose(struct hotspot *vm, const struct java_frame *frame, const struct caller_guess *guesses, size_t count,
                   struct caller_guess *caller)
{
    for (size_t i = 0; i < count; i++) {
        *caller = guesses[i];
        if (holds_up(vm, frame, *caller))
            return true;
    }
    return false;
}

static bool leave_interpreted(struct hotspot *vm, const struct java_frame *frame, struct unwind_frame *own,
                              struct caller_guess *caller)
{
    uint64_t frame_push;
    if (frame->is_return || !hotspot_find_method_entry(vm, frame->at.pc, &frame_push))
        frame_push = 0;
    struct interpreted_frame found = hotspot_read_interpreted(frame, frame_push, vm->layout.is_8);
    const struct java_method *method = found.method ? hotspot_method_at(vm, found.method) : NULL;
    own->object = method ? found.method : 0;
    own->position = 0;
    for (size_t i = G_N_ELEMENTS(found.bytecodes); method && i-- > 0;) {
        if (found.bytecodes[i] - method->bytecode < method->bytecode_size)
            own->position = found.bytecodes[i] - method->bytecode;
    }
    *caller = found.guesses[0];
    if (found.method && !method)
        return false;
    return frame->is_return ? is_return_address(vm, caller->pc)
                            : choose(vm, frame, found.guesses, found.guess_count, caller);
}

static bool leave_compiled(struct hotspot *vm, const struct java_frame *frame, const struct blob *blob,
                           struct unwind_frame *own, struct caller_guess *caller)
{
    if (frame->is_return && is_deopt_handler(blob, frame->at.pc))
        own->position = memory_word(frame->stack, frame->at.sp + blob->original_pc_offset);
    /* An instruction that has yet to run belongs to the next place. */
    own->position += !frame->is_return;
    if (!frame->is_return && (int64_t)(frame->at.pc - blob->code) < blob->frame_complete) {
        *caller = hotspot_caller_in_prologue(frame, blob->code);
        own->position = 0;
        return is_return_address(vm, caller->pc);
    }
    if (!frame->is_return && hotspot_caller_in_epilogue(frame, caller)) {
        own->position = blob->end;
        return is_return_address(vm, caller->pc);
    }
    struct caller_guess guesses[MAX_CALLER_GUESSES];
    return find_by_size(vm, frame, blob, caller) ||
           (!frame->is_return && choose(vm, frame, guesses, hotspot_callers_without_frame(frame, guesses), caller));
}

/* A stale return address is told from the live one by where its call goes. */
static bool search_for_call(struct hotspot *vm, const struct java_frame *frame, const struct blob *blob,
                            struct caller_guess *caller)
{
    for (int words = 1; words <= SEARCHED_WORDS; words++) {
        *caller = hotspot_caller_by_size(frame, (int64_t)words * WORD);
        uint64_t target = hotspot_blob_at(vm, caller->pc - 1).kind ? hotspot_call_target(vm->memory, caller->pc) : 0;
        if (target < blob->code || target >= blob->end)
            continue;
        struct caller_guess guesses[] = {{caller->pc, caller->sp, frame->at.fp}, *caller};
        guesses[0] = caller->sp - 2 * WORD == frame->at.fp ? *caller : guesses[0];
        return choose(vm, frame, guesses, G_N_ELEMENTS(guesses), caller);
    }
    return false;
}

static bool leave_stub(struct hotspot *vm, const struct java_frame *frame, const struct blob *blob,
                       struct frame_step *step, struct caller_guess *caller)
{
    bool is_complete =
        frame->is_return || (blob->frame_complete >= 0 && (int64_t)(frame->at.pc - blob->code) >= blob->frame_complete);
    *caller = hotspot_caller_by_size(frame, blob->frame_size);
    /* It has pushed the address of the poll that the thread had come to. */
    if (blob->kind == BLOB_SAFEPOINT && is_complete && hotspot_blob_at(vm, caller->pc).kind == BLOB_COMPILED) {
        step->is_return = is_return_address(vm, caller->pc);
        return true;
    }
    if (blob->frame_size && frame->is_return && is_return_address(vm, caller->pc))
        return true;
    struct caller_guess guesses[MAX_CALLER_GUESSES + 2];
    size_t count = frame->is_return ? 0 : hotspot_callers_without_frame(frame, guesses);
    if (choose(vm, frame, guesses, MIN(count, 1), caller) ||
        (!frame->is_return && search_for_call(vm, frame, blob, caller)))
        return true;
    if (blob->frame_size)
        guesses[count++] = hotspot_caller_by_size(frame, blob->frame_size);
    guesses[count++] = hotspot_caller_by_frame_pointer(frame);
    if (choose(vm, frame, guesses, count, caller))
        return true;
    /* The stub by which C++ calls Java keeps a frame pointer. */
    *caller = guesses[count - 1];
    return step->is_native_return(step, caller->pc);
}

bool hotspot_step(struct hotspot *vm, struct frame_step *step)
{
    const uint64_t *values = step->registers->value;
    struct caller_guess caller, at = {values[REGISTER_PC], values[REGISTER_SP],
                                      registers_know(step->registers, REGISTER_FP) ? values[REGISTER_FP] : 0};
    struct java_frame frame = {step->registers, step->stack, vm->memory, at, step->frame->is_return};
    struct blob blob = hotspot_blob_at(vm, at.pc - frame.is_return);
    step->frame->position = blob.kind == BLOB_COMPILED ? at.pc : 0;
    bool is_found = blob.kind == BLOB_INTERPRETER ? leave_interpreted(vm, &frame, step->frame, &caller)
                    : blob.kind == BLOB_COMPILED  ? leave_compiled(vm, &frame, &blob, step->frame, &caller)
                                                  : blob.kind && leave_stub(vm, &frame, &blob, step, &caller);
    if (!is_found || (caller.sp <= at.sp && frame.is_return))
        return false;
    step->caller_pc = caller.pc;
    step->caller_sp = caller.sp;
    step->caller_fp = caller.fp;
    return true;
}
