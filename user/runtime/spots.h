/* The places in managed code that a native stack is at. A runtime finds them at once, and names each on first sight. */
#pragma once

#include "bpf/trail.h"
#include "events/stack.h"
#include "registry/registry.h"
#include "symbols/source.h"
#include "unwind/unwind.h"

/* A thread that has been unwound. All of it is borrowed. */
struct walked {
    const struct context *context;
    const struct registers *registers;
    const struct memory *stack;
    const struct unwind_frame *frames;
    size_t count;
    bool is_whole;
    bool has_trail;
    const struct trail_step *trail;
    size_t trail_length;
};

struct spot {
    struct runtime *runtime;
    size_t native; /* the index of the frame that runs it; their count, for one beyond where unwinding ended */
    bool replaces; /* that frame is the same thing, and not the interpreter that runs it */
    /* Together they decide its names. With identity 0 it is [unknown]. */
    uint64_t identity, position;
    uint64_t object, details[3];
};

/* Innermost first. */
struct spots {
    GArray *items; /* struct spot; NULL if there are none */
    bool is_cut;
};

static inline void spots_add(struct spots *spots, struct spot spot)
{
    if (!spots->items)
        spots->items = g_array_new(false, false, sizeof spot);
    g_array_append_val(spots->items, spot);
}

static inline void spots_deinit(struct spots *spots)
{
    g_clear_pointer(&spots->items, g_array_unref);
}
#define auto_spots __attribute__((cleanup(spots_deinit))) struct spots

/* Valid until the runtime is asked again. */
struct spot_names {
    const struct module *module;  /* the runtime's; NULL leaves the spot out */
    enum frame_language language; /* none for a stub */
    uint64_t address;
    const struct source_frame *frames; /* innermost first; all but the last are inlined */
    size_t count;                      /* 0 if it cannot be confirmed */
};
