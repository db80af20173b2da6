/*
 * The walk of a CPython thread's frames. The caller supplies the loops: python_seek_state() and python_take_frame()
 * each take one turn, and return whether to go on.
 */
#pragma once

#include "bpf/trail.h"

enum {
    MAX_PYTHON_THREADS = 4096,
    PYTHON_TAG_BITS = 3,
    PYTHON_OWNED_BY_GENERATOR = 1,
    PYTHON_OWNED_BY_C = 3, /* and any owner above */
};

/* The frame that a thread state runs, or 0. */
VM_INLINE __u64 python_current_frame(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                     __u64 state)
{
    __u64 frame = trail_peek(read, memory, state + recipe->thread_frame);
    return recipe->cframe_previous ? trail_peek(read, memory, frame + recipe->cframe_frame) : frame;
}

/*
 * Whether the state is this thread's, and runs something. From 3.15 on, even an idle state has one frame at its base.
 */
VM_INLINE _Bool python_state_suits(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                   const struct trail *trail, __u64 state)
{
    if (trail_peek(read, memory, state + recipe->thread_id) != trail->thread)
        return 0;
    __u64 frame = python_current_frame(read, memory, recipe, state);
    return frame && (recipe->minor_version < 15 || trail_peek(read, memory, frame + recipe->frame_previous));
}

/* Goes through the thread states of all interpreters. It ends with the right one, or 0, in `cursor`. */
VM_INLINE _Bool python_seek_state(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                  struct trail *trail)
{
    if (trail->cursor) {
        trail->cursor = trail_peek(read, memory, trail->cursor + recipe->next_thread);
    } else {
        trail->link = trail_peek(read, memory,
                                 trail->link ? trail->link + recipe->next_interpreter
                                             : recipe->runtime + recipe->first_interpreter);
        if (!trail->link)
            return 0;
        trail->cursor = trail_peek(read, memory, trail->link + recipe->first_thread);
    }
    return !trail->cursor || !python_state_suits(read, memory, recipe, trail, trail->cursor);
}

/* Replaces the thread state in `cursor` by its innermost frame. */
VM_INLINE void python_begin_frames(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                   struct trail *trail)
{
    __u64 state = trail->cursor;
    trail->link = state && recipe->cframe_previous ? trail_peek(read, memory, state + recipe->thread_frame) : 0;
    trail->cursor = state ? python_current_frame(read, memory, recipe, state) : 0;
}

/*
 * A hash that tells a code object from a later one at its address, whose parts often have the same addresses too. Gives
 * 0 if the object is not code. Leaves the object's start in `bytes`.
 */
VM_INLINE __u64 python_identity(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                struct trail *trail, __u64 code)
{
    __u32 size = (recipe->code_copies > recipe->code_lines ? recipe->code_copies : recipe->code_lines) + sizeof(__u64);
    if (!trail_load(read, memory, trail, size, code) ||
        trail_word(trail, recipe->header_size - sizeof(__u64)) != recipe->code_type)
        return 0;
    __u64 name = trail_word(trail, recipe->code_name), hash = trail_mix(trail_mix(trail->salt, code), name);
    hash = trail_mix(trail_mix(hash, trail_word(trail, recipe->code_file)), trail_word(trail, recipe->code_lines));
    hash = trail_mix(hash, (__u32)trail_word(trail, recipe->code_first_line));
    if (recipe->code_version)
        return trail_mix(hash, (__u32)trail_word(trail, recipe->code_version)) | 1;
    /* The last 8 bytes of its name. With a shorter name they begin in the string's header, which is shifted away. */
    __u64 length = trail_peek(read, memory, name + recipe->header_size);
    __u64 end = trail_peek(read, memory, name + recipe->ascii_text + length - sizeof(__u64));
    return trail_mix(trail_mix(hash, length), length < sizeof(__u64) ? end >> 8 * (7 - length) >> 8 : end) | 1;
}

VM_INLINE const struct met_object *python_meet(bytes_reader *read, const void *memory,
                                               const struct python_recipe *recipe, struct trail *trail, __u64 code)
{
    __u32 slot = trail_slot_of(code);
    struct met_object *met = &trail->met[slot];
    if ((trail->met_slots >> slot & 1) && met->object == code)
        return met;
    met->object = code;
    met->identity = python_identity(read, memory, recipe, trail, code);
    met->copies = trail_word(trail, recipe->code_copies);
    trail->met_slots |= 1ULL << slot;
    return met;
}

/* Free-threaded builds give a thread its own copy of the bytecode. */
VM_INLINE __s64 python_position(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                const struct met_object *code, __u64 instruction, __u32 copy)
{
    if (recipe->minor_version < 11)
        return (__s64)(__s32)instruction * (recipe->minor_version == 10 ? 2 : 1);
    return instruction - (copy ? trail_peek(read, memory, code->copies + (1ULL + copy) * sizeof(__u64))
                               : code->object + recipe->code_bytecode);
}

/*
 * Ends a group, which is the frames of one call of the evaluator. An evaluator publishes its cframe just before it
 * fills that in, so the first group is dropped unless it leads to the next.
 */
VM_INLINE _Bool python_leave_cframe(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                    struct trail *trail, _Bool is_sound)
{
    __u64 place = trail->link, expected = trail->cursor;
    trail->link = trail_peek(read, memory, place + recipe->cframe_previous);
    trail->cursor = trail_peek(read, memory, trail->link + recipe->cframe_frame);
    if (!trail->group_start && (!is_sound || trail->cursor != expected))
        trail->count = 0;
    else if (!is_sound)
        trail->is_cut = 1;
    _Bool has_room = trail_add(trail, (struct trail_step){.place = place});
    trail->group_start = trail->count;
    return has_room && !trail->is_cut;
}

/*
 * In 3.11, the byte before a frame's owner marks the first frame of an evaluator. A generator's mark can be stale,
 * since a throw() that passes through it links its frame in as it was. So that one is checked against the cframes.
 */
VM_INLINE _Bool python_is_first_frame(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                      const struct trail *trail, __u16 mark_and_owner)
{
    if (!(__u8)mark_and_owner || mark_and_owner >> 8 != PYTHON_OWNED_BY_GENERATOR || !trail->cursor)
        return (__u8)mark_and_owner;
    __u64 outer = trail_peek(read, memory, trail->link + recipe->cframe_previous);
    return trail->cursor == trail_peek(read, memory, outer + recipe->cframe_frame);
}

/* Up to 3.10 a frame saves its value stack when it yields: as a pointer or NULL in 3.9, as a depth or -1 in 3.10. */
VM_INLINE _Bool python_is_resting(const struct python_recipe *recipe, const struct trail *trail, __u64 frame)
{
    if (!recipe->frame_generator || !trail_viewed(trail, frame + recipe->frame_generator))
        return 0;
    __u64 saved = trail_viewed(trail, frame + recipe->frame_saved_stack);
    return recipe->minor_version == 9 ? saved != 0 : (__s32)saved >= 0;
}

VM_INLINE _Bool python_take_frame(bytes_reader *read, const void *memory, const struct python_recipe *recipe,
                                  struct trail *trail)
{
    __u64 frame = trail->cursor;
    if (!frame)
        return 0;
    __u32 size = (recipe->frame_owner ?: recipe->frame_instruction) + sizeof(__u32);
    /* From 3.11 on, a frame as a rule lies just above its caller's. */
    __u32 ahead = recipe->minor_version >= 11 ? TRAIL_WINDOW_BYTES - TRAIL_OBJECT_BYTES : 0;
    _Bool is_sound = frame != trail->checkpoint && trail_view(read, memory, trail, size, frame, ahead);
    if (!(trail->count & (trail->count - 1)))
        trail->checkpoint = frame;
    __u16 owner = recipe->frame_owner ? trail_viewed(trail, frame + recipe->frame_owner) : 0;
    trail->cursor = trail_viewed(trail, frame + recipe->frame_previous);
    _Bool is_mark = recipe->minor_version > 11 && (__u8)owner >= PYTHON_OWNED_BY_C;
    if (is_sound && !is_mark) {
        __u64 code = trail_viewed(trail, frame + recipe->frame_code) & ~(__u64)PYTHON_TAG_BITS;
        const struct met_object *met = python_meet(read, memory, recipe, trail, code);
        __u32 copy = recipe->frame_copy_index ? trail_viewed(trail, frame + recipe->frame_copy_index) : 0;
        __u64 instruction = trail_viewed(trail, frame + recipe->frame_instruction);
        __s64 position = python_position(read, memory, recipe, met, instruction, copy);
        __u64 place = python_is_resting(recipe, trail, frame) ? TRAIL_RESTING : 0;
        is_sound = met->identity;
        if (is_sound && !trail_add(trail, (struct trail_step){place, met->object, met->identity, position}))
            return 0;
    }
    if (recipe->cframe_previous &&
        (!is_sound || is_mark ||
         (recipe->minor_version == 11 && python_is_first_frame(read, memory, recipe, trail, owner))))
        return python_leave_cframe(read, memory, recipe, trail, is_sound);
    trail->is_cut = !is_sound;
    return is_sound && (!is_mark || trail_add(trail, (struct trail_step){.place = frame}));
}
