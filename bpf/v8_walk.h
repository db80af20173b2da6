/*
 * The walk of a thread's frame pointers for V8's functions, which the collector moves within milliseconds. A step
 * counts only where the unwinder finds a frame, so a wrong guess here does no harm.
 */
#pragma once

#include "bpf/trail.h"

enum {
    V8_FRAME_FUNCTION = -16, /* from the frame pointer; the context lies between, or a number that marks a stub */
    V8_MAX_TURNS = 4 * MAX_TRAIL_STEPS,
};

VM_INLINE __u16 v8_type_of(bytes_reader *read, const void *memory, const struct v8_recipe *recipe, __u64 tagged)
{
    return tagged & 1 ? trail_peek(read, memory, trail_peek(read, memory, tagged - 1) - 1 + recipe->map_type) : 0;
}

/*
 * Identifies a SharedFunctionInfo by its script and its number there, since the collector moves it. One without a
 * script is built in and never moves, so its address serves.
 */
VM_INLINE __u64 v8_identity(bytes_reader *read, const void *memory, const struct v8_recipe *recipe, __u64 salt,
                            __u64 shared)
{
    __u64 script = trail_peek(read, memory, shared - 1 + recipe->shared_script);
    if (v8_type_of(read, memory, recipe, script) != recipe->script_type)
        return trail_mix(salt, shared) | 1;
    __u64 hash = trail_mix(salt, trail_peek(read, memory, script - 1 + recipe->script_id));
    return trail_mix(hash, (__u32)trail_peek(read, memory, shared - 1 + recipe->shared_number)) | 1;
}

VM_INLINE _Bool v8_take_function(bytes_reader *read, const void *memory, const struct v8_recipe *recipe,
                                 struct trail *trail, __u64 place, __u64 function)
{
    __u16 type = v8_type_of(read, memory, recipe, function);
    if (type < recipe->first_function_type || type > recipe->last_function_type)
        return 1;
    __u64 shared = trail_peek(read, memory, function - 1 + recipe->function_shared);
    return trail_add(
        trail, (struct trail_step){place, shared, .identity = v8_identity(read, memory, recipe, trail->salt, shared)});
}

VM_INLINE _Bool v8_leads_outward(const struct trail *trail, __u64 from, __u64 to)
{
    return to > from && to < trail->limit && to % sizeof(__u64) == 0;
}

/* Each worker's thread has a heap of its own, and numbers its scripts anew. */
VM_INLINE __u64 v8_salt(__u64 pid, __u64 thread_pointer)
{
    return trail_mix(pid, thread_pointer);
}

/* `top` is that of the stack. A function that has no frame yet is still in the register of the first argument. */
VM_INLINE void v8_begin_frames(bytes_reader *read, const void *memory, const struct v8_recipe *recipe,
                               struct trail *trail, __u64 sp, __u64 fp, __u64 argument, __u64 top)
{
    trail->salt = v8_salt(trail->salt, trail->thread);
    trail->limit = top;
    trail->link = sp;
    trail->cursor = v8_leads_outward(trail, sp - 1, fp) ? fp : 0;
    v8_take_function(read, memory, recipe, trail, 0, argument);
}

/*
 * Searches the stack from `link` on for a frame pointer, which C has saved there if it uses the register for something
 * else.
 */
VM_INLINE _Bool v8_seek_frame(bytes_reader *read, const void *memory, struct trail *trail)
{
    __u64 at = trail->link, word = trail_peek(read, memory, at);
    trail->link += sizeof(__u64);
    if (v8_leads_outward(trail, at, word)) {
        __u64 next = trail_peek(read, memory, word);
        if (v8_leads_outward(trail, word, next) && v8_leads_outward(trail, next, trail_peek(read, memory, next)))
            trail->cursor = word;
    }
    return trail->link < trail->limit && ++trail->group_start < MAX_TRAIL_STEPS;
}

VM_INLINE _Bool v8_take_frame(bytes_reader *read, const void *memory, const struct v8_recipe *recipe,
                              struct trail *trail)
{
    __u64 frame = trail->cursor;
    if (!frame)
        return v8_seek_frame(read, memory, trail);
    if (!trail_load(read, memory, trail, 3 * sizeof(__u64), frame + V8_FRAME_FUNCTION))
        return 0;
    __u64 next = trail_word(trail, 2 * sizeof(__u64));
    trail->cursor = v8_leads_outward(trail, frame, next) ? next : 0;
    if (trail->cursor)
        trail->link = frame + sizeof(__u64);
    /*
     * The chain ends at a saved frame pointer of 0. If it has led to no function, it was only some pointer of C's, and
     * the search goes on.
     */
    if (!next)
        return trail->count <= 1;
    return !(trail_word(trail, sizeof(__u64)) & 1) ||
           v8_take_function(read, memory, recipe, trail, frame, trail_word(trail, 0));
}
