/*
 * A trail is what a walk of an interpreter's own frames finds, innermost first, at the moment of a sample. A recipe
 * tells a walker how one process lays them out. The walkers run in BPF, and in user space on a thread that stands
 * still.
 */
#pragma once

#include "bpf/bytecode.h"

enum {
    MAX_TRAIL_STEPS = 1000,
    TRAIL_OBJECT_BYTES = 256,
    TRAIL_WINDOW_BYTES = 1024,
    TRAIL_MET_BITS = 6,
    SMALLEST_PAGE_BYTES = 4096,
    TRAIL_RESTING = 1, /* as a place: a generator's frame that is on the stack, though nothing runs it */
};

struct trail_step {
    __u64 place;    /* an address in the native frame that runs it; or 0, and then that of the next step that has one */
    __u64 object;   /* its code; 0 in a step that only gives a place */
    __u64 identity; /* differs once another object has that address; 0 if the step has no object */
    __s64 position; /* in the bytecode */
};

/* After the two addresses and the version, all are offsets; 0 for a field that the version lacks. */
struct python_recipe {
    __u64 runtime, code_type;
    __u16 minor_version, header_size;
    __u16 first_interpreter, next_interpreter, first_thread, next_thread, thread_id, thread_frame;
    __u16 cframe_frame, cframe_previous; /* 3.11 and 3.12 reach their frames through these */
    __u16 frame_previous, frame_code, frame_instruction, frame_owner, frame_copy_index;
    __u16 frame_generator, frame_saved_stack; /* up to 3.10 */
    __u16 code_first_line, code_file, code_name, code_lines, code_bytecode, code_version, code_copies;
    __u16 ascii_text;
};

/* Offsets, and then the type numbers that an object's map can hold. */
struct v8_recipe {
    __u16 map_type, function_shared, shared_script, shared_number, script_id;
    __u16 first_function_type, last_function_type, script_type;
};

enum recipe_kind {
    RECIPE_NONE,
    RECIPE_PYTHON,
    RECIPE_V8,
};

struct recipe {
    __u64 kind;
    union {
        struct python_recipe python;
        struct v8_recipe v8;
    };
};

/*
 * An object that this walk has met before. It is kept because a read of the target costs more than the rest of a step.
 */
struct met_object {
    __u64 object, identity, copies;
};

struct trail {
    __u32 is_taken, is_cut, count, group_start;
    __u64 salt;   /* the process's, for identities */
    __u64 thread; /* the thread pointer */
    __u64 cursor, link, limit, checkpoint;
    __u8 bytes[TRAIL_OBJECT_BYTES + sizeof(__u64)];
    __u64 met_slots, shown_slots; /* a bit for each of `met`: it is filled; its object has been offered to the engine */
    struct met_object met[1 << TRAIL_MET_BITS];
    __u64 window_start, window_end; /* what `window` is a copy of */
    __u8 window[TRAIL_WINDOW_BYTES];
    struct trail_step steps[MAX_TRAIL_STEPS];
};

/* Reads all the bytes, or else leaves zeros and returns false. */
typedef _Bool bytes_reader(const void *memory, void *to, __u32 size, __u64 address);

VM_INLINE __u64 trail_peek(bytes_reader *read, const void *memory, __u64 address)
{
    __u64 word = 0;
    read(memory, &word, sizeof word, address);
    return word;
}

/* Reads an object's start into `bytes`. */
VM_INLINE _Bool trail_load(bytes_reader *read, const void *memory, struct trail *trail, __u32 size, __u64 address)
{
    return read(memory, trail->bytes, ((size - 1) & (TRAIL_OBJECT_BYTES - 1)) + 1, address);
}

VM_INLINE __u64 trail_word(const struct trail *trail, __u32 offset)
{
    return *(const __u64 *)&trail->bytes[offset & (TRAIL_OBJECT_BYTES - sizeof(__u64))] >> offset % sizeof(__u64) * 8;
}

/* Brings an object into the window, with up to `ahead` bytes before it, where the next may lie. */
VM_INLINE _Bool trail_view(bytes_reader *read, const void *memory, struct trail *trail, __u32 size, __u64 address,
                           __u32 ahead)
{
    if (address >= trail->window_start && address < trail->window_end && size <= trail->window_end - address)
        return 1;
    __u64 in_page = address % SMALLEST_PAGE_BYTES, start = address - (in_page < ahead ? in_page : ahead);
    __u32 length = ((address - start + size - 1) & (TRAIL_WINDOW_BYTES - 1)) + 1;
    _Bool is_read = read(memory, trail->window, length, start);
    trail->window_start = start;
    trail->window_end = is_read ? start + length : start;
    return is_read;
}

VM_INLINE __u64 trail_viewed(const struct trail *trail, __u64 address)
{
    __u64 offset = address - trail->window_start;
    return *(const __u64 *)&trail->window[offset & (TRAIL_WINDOW_BYTES - sizeof(__u64))] >> offset % sizeof(__u64) * 8;
}

VM_INLINE __u32 trail_slot_of(__u64 object)
{
    return object * 0x9e3779b97f4a7c15ULL >> (64 - TRAIL_MET_BITS);
}

VM_INLINE __u64 trail_mix(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}

/* False if the trail is full. */
VM_INLINE _Bool trail_add(struct trail *trail, struct trail_step step)
{
    __u64 count = trail->count;
    /* Keeps the compiler from checking one copy of the index and using another, which the verifier cannot follow. */
    __asm__ volatile("" : "+r"(count));
    if (count >= MAX_TRAIL_STEPS) {
        trail->is_cut = 1;
        return 0;
    }
    trail->steps[count] = step;
    trail->count = count + 1;
    return 1;
}

VM_INLINE void trail_begin(struct trail *trail, __u32 pid, __u64 thread_pointer)
{
    trail->is_cut = trail->count = trail->group_start = 0;
    trail->cursor = trail->link = trail->checkpoint = 0;
    trail->met_slots = trail->shown_slots = trail->window_start = trail->window_end = 0;
    trail->salt = pid;
    trail->thread = thread_pointer;
}
