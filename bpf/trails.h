/* Walks the current thread's trail, and sends the engine the objects that it has not seen: they may soon be gone. */
#pragma once

#include "bpf/python_walk.h"
#include "bpf/stack_bounds.h"
#include "bpf/v8_walk.h"

enum {
    OBJECT_CHUNK = 256,
    MAX_OBJECT_BYTES = 16 << 10,
    CODE_PARTS = 4,
    NAME_BYTES = 512,
};

/*
 * Each CPU has TRAIL_SLOTS trails, since a sleepable program can be preempted by another. The engine sets the sizes of
 * these four maps.
 */
MAP(trails, ARRAY, 1, __u32, struct trail, 0); /* a trail is too large for a per-CPU map */
MAP(sent_objects, LRU_HASH, 1, __u64, __u32, 0);
MAP(python_states, LRU_HASH, 1, __u32, __u64, 0); /* by tid */
MAP(recipes, HASH, 1, struct layout_key, struct recipe, BPF_F_NO_PREALLOC);

INLINE struct trail *trail_at(__u32 slot)
{
    __u32 index = bpf_get_smp_processor_id() * TRAIL_SLOTS + slot;
    return slot < TRAIL_SLOTS ? bpf_map_lookup_elem(&trails, &index) : NULL;
}

struct walker {
    struct trail *trail;
    const struct recipe *recipe;
};

INLINE bool read_own(const void *memory __attribute__((unused)), void *to, __u32 size, __u64 address)
{
    return !bpf_probe_read_user(to, size, (const void *)address);
}

INLINE const struct recipe *own_recipe(void)
{
    const struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    struct layout_key key = {memory->start_stack, memory->end_code};
    return bpf_map_lookup_elem(&recipes, &key);
}

/* Returns TRAIL_SLOTS if none is free. */
GLOBAL __u32 take_trail_slot(void)
{
    for (__u32 slot = 0; slot < TRAIL_SLOTS; slot++) {
        struct trail *trail = trail_at(slot);
        if (trail && !__sync_val_compare_and_swap(&trail->is_taken, 0, 1))
            return slot;
    }
    return TRAIL_SLOTS;
}

static long seek_python_state(__u32 turn __attribute__((unused)), struct walker *walker)
{
    return python_seek_state(read_own, NULL, &walker->recipe->python, walker->trail) ? 0 : 1;
}

static long take_python_frame(__u32 turn __attribute__((unused)), struct walker *walker)
{
    return python_take_frame(read_own, NULL, &walker->recipe->python, walker->trail) ? 0 : 1;
}

static long take_v8_frame(__u32 turn __attribute__((unused)), struct walker *walker)
{
    return v8_take_frame(read_own, NULL, &walker->recipe->v8, walker->trail) ? 0 : 1;
}

INLINE bool find_walker(struct walker *walker, __u32 slot)
{
    *walker = (struct walker){trail_at(slot), own_recipe()};
    return walker->trail && walker->recipe;
}

/* Begins the trail, with the thread's current frame in its `cursor`. */
GLOBAL int begin_python_trail(__u32 slot, __u32 pid)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct walker walker;
    if (!find_walker(&walker, slot))
        return 0;
    const struct python_recipe *recipe = &walker.recipe->python;
    struct trail *trail = walker.trail;
    __u32 tid = task->pid;
    const __u64 *known = bpf_map_lookup_elem(&python_states, &tid);
    __u64 state = known ? *known : 0;
    trail_begin(trail, pid, thread_pointer(task));
    if (state && python_state_suits(read_own, NULL, recipe, trail, state)) {
        trail->cursor = state;
    } else {
        bpf_loop(MAX_PYTHON_THREADS, seek_python_state, &walker, 0);
        state = trail->cursor = python_state_suits(read_own, NULL, recipe, trail, trail->cursor) ? trail->cursor : 0;
        /* The state is remembered only if there is one interpreter. With several, the thread may go on to another. */
        __u64 first = peek_user(recipe->runtime + recipe->first_interpreter);
        if (state && !peek_user(first + recipe->next_interpreter))
            bpf_map_update_elem(&python_states, &tid, &state, BPF_ANY);
    }
    python_begin_frames(read_own, NULL, recipe, trail);
    return 0;
}

struct sending {
    struct bpf_dynptr reservation;
    struct trail *trail;
};

static long send_chunk(__u32 turn __attribute__((unused)), struct sending *sending)
{
    struct trail *trail = sending->trail;
    void *to = bpf_dynptr_data(&sending->reservation, trail->link, OBJECT_CHUNK);
    if (!to || trail->cursor >= trail->limit)
        return 1;
    bpf_probe_read_user(to, OBJECT_CHUNK, (const void *)trail->cursor);
    trail->cursor += OBJECT_CHUNK;
    trail->link += OBJECT_CHUNK;
    return 0;
}

/* Whole chunks never cross the end of a page. */
INLINE struct vm_copy chunks_around(__u64 address, __u64 size)
{
    __u64 start = address & -(__u64)OBJECT_CHUNK;
    return (struct vm_copy){start, (address + size - start + OBJECT_CHUNK - 1) & -(__u64)OBJECT_CHUNK};
}

/* False if the ring is full. */
GLOBAL int send_python_code(struct scratch *scratch, __u32 slot, __u64 code, __u64 identity)
{
    struct walker walker;
    if (!scratch || !find_walker(&walker, slot))
        return false;
    const struct python_recipe *recipe = &walker.recipe->python;
    struct vm_copy *parts = (struct vm_copy *)walker.trail->bytes;
    __u64 lines = peek_user(code + recipe->code_lines);
    parts[0] = chunks_around(code, TRAIL_OBJECT_BYTES);
    parts[1] = chunks_around(peek_user(code + recipe->code_name), NAME_BYTES / 2);
    parts[2] = chunks_around(peek_user(code + recipe->code_file), NAME_BYTES);
    parts[3] = chunks_around(lines, at_most(peek_user(lines + recipe->header_size), MAX_OBJECT_BYTES) +
                                        TRAIL_OBJECT_BYTES / 4);
    __u32 size = CODE_PARTS * sizeof *parts + parts[0].size + parts[1].size + parts[2].size + parts[3].size;
    struct sending sending = {.trail = walker.trail};
    if (bpf_ringbuf_reserve_dynptr(&events, sizeof(struct record) + size, 0, &sending.reservation)) {
        bpf_ringbuf_discard_dynptr(&sending.reservation, BPF_RB_NO_WAKEUP);
        return false;
    }
    struct record *notice = bpf_dynptr_data(&sending.reservation, 0, sizeof *notice);
    if (notice) {
        *notice =
            (struct record){scratch->event.record.time_ns, RECORD_OBJECT, RECORD_RUNS_USER_CODE, .amount = identity};
        notice->thread.pid = scratch->event.record.thread.pid;
        notice->frame = code;
        notice->fetched_size = size;
    }
    walker.trail->link = sizeof *notice;
#pragma unroll
    for (int i = 0; i < CODE_PARTS; i++) {
        bpf_dynptr_write(&sending.reservation, walker.trail->link, &parts[i], sizeof *parts, 0);
        walker.trail->link += sizeof *parts;
        walker.trail->cursor = parts[i].address;
        walker.trail->limit = parts[i].address + parts[i].size;
        bpf_loop(MAX_OBJECT_BYTES / OBJECT_CHUNK + 2, send_chunk, &sending, 0);
    }
    bpf_ringbuf_submit_dynptr(&sending.reservation, BPF_RB_NO_WAKEUP);
    return true;
}

struct showing {
    struct scratch *scratch;
    struct trail *trail;
    __u32 slot;
};

static long send_if_new(__u32 turn, struct showing *showing)
{
    const struct trail_step *step = &showing->trail->steps[at_most(turn, MAX_TRAIL_STEPS - 1)];
    struct trail *trail = showing->trail;
    __u64 identity = step->identity;
    __u32 nothing = 0, slot = trail_slot_of(step->object);
    __u64 bit = (__u64)(trail->met[slot].identity == identity) << slot;
    if (trail->shown_slots & bit)
        return 0;
    trail->shown_slots |= identity ? bit : 0;
    if (identity && !bpf_map_lookup_elem(&sent_objects, &identity) &&
        send_python_code(showing->scratch, showing->slot, step->object, identity))
        bpf_map_update_elem(&sent_objects, &identity, &nothing, BPF_ANY);
    return 0;
}

GLOBAL int walk_python(struct scratch *scratch, __u32 slot)
{
    struct walker walker;
    if (!scratch || !find_walker(&walker, slot))
        return 0;
    begin_python_trail(slot, scratch->event.record.thread.pid);
    bpf_loop(MAX_TRAIL_STEPS + 1, take_python_frame, &walker, 0);
    struct showing showing = {scratch, walker.trail, slot};
    bpf_loop(at_most(walker.trail->count, MAX_TRAIL_STEPS), send_if_new, &showing, 0);
    return 0;
}

GLOBAL int walk_v8(struct scratch *scratch, __u32 slot)
{
    struct walker walker;
    if (!scratch || !find_walker(&walker, slot))
        return 0;
    const struct record *record = &scratch->event.record;
    const __u64 *registers = record->thread.registers;
    trail_begin(walker.trail, record->thread.pid, record->thread.thread_pointer);
    v8_begin_frames(read_own, NULL, &walker.recipe->v8, walker.trail, registers[REGISTER_SP], registers[REGISTER_FP],
                    registers[REGISTER_ARGUMENT],
                    record->stack[PIECE_PRESENT].address + record->stack[PIECE_PRESENT].size);
    bpf_loop(V8_MAX_TURNS, take_v8_frame, &walker, 0);
    return 0;
}

/* For a record with a user stack. Returns the slot of its trail, which the caller frees; or TRAIL_SLOTS. */
GLOBAL __u32 walk_trail(struct scratch *scratch)
{
    const struct recipe *recipe = own_recipe();
    __u32 slot = recipe ? take_trail_slot() : TRAIL_SLOTS;
    const struct trail *trail = trail_at(slot);
    if (!scratch || !recipe || !trail)
        return TRAIL_SLOTS;
    if (recipe->kind == RECIPE_PYTHON)
        walk_python(scratch, slot);
    else
        walk_v8(scratch, slot);
    scratch->event.record.flags |= RECORD_HAS_TRAIL | (trail->is_cut ? RECORD_TRAIL_CUT : 0);
    scratch->event.record.trail_length = trail->count;
    return slot;
}
