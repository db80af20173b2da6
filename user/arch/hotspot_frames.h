/* What HotSpot's frames look like on this CPU. Each rule only guesses at the caller, so its user must check that. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"

struct caller_guess {
    uint64_t pc, sp, fp;
};

/* Where a frame is. Only an innermost one has all its registers. The pointers are borrowed. */
struct java_frame {
    const struct registers *registers;
    const struct memory *stack, *code;
    struct caller_guess at;
    bool is_return; /* the pc is a return address, so this is not the innermost frame */
};

enum {
    MAX_CALLER_GUESSES = 6
};

/* For a whole frame of that many bytes. */
struct caller_guess hotspot_caller_by_size(const struct java_frame *frame, int64_t size);
struct caller_guess hotspot_caller_by_frame_pointer(const struct java_frame *frame);

/* For code that begins at `start`, and is still building its frame. */
struct caller_guess hotspot_caller_in_prologue(const struct java_frame *frame, uint64_t start);
/* False unless the code has begun to take its frame down. */
bool hotspot_caller_in_epilogue(const struct java_frame *frame, struct caller_guess *guess);

/* For code that has no frame, such as an adapter, or the interpreter between two methods. Returns how many. */
size_t hotspot_callers_without_frame(const struct java_frame *frame, struct caller_guess guesses[MAX_CALLER_GUESSES]);

/* The offset at which a method entry of the interpreter pushes its frame; `size` if it does not. */
size_t hotspot_find_frame_push(const uint8_t *code, size_t size);

struct interpreted_frame {
    uint64_t method;       /* 0 if it has returned */
    uint64_t bytecodes[2]; /* two candidates for the address of the present bytecode, the likelier first */
    struct caller_guess guesses[MAX_CALLER_GUESSES];
    size_t guess_count;
};

/* `frame_push` is the address at which a method entry pushes its frame, and 0 outside one. `is_8` is for Java 8. */
struct interpreted_frame hotspot_read_interpreted(const struct java_frame *frame, uint64_t frame_push, bool is_8);

/* Where the direct call before a return address goes; or 0. */
uint64_t hotspot_call_target(const struct memory *code, uint64_t return_address);
