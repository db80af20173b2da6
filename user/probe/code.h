/* A binary's machine code: the spans of its functions, their instructions, and their frames. */
#pragma once

#include "arch/instruction.h"
#include "symbols/binary.h"

struct span {
    uint64_t start, end;
};

static inline bool span_holds(struct span span, uint64_t address)
{
    return address >= span.start && address < span.end;
}

static inline bool spans_hold(const GArray *spans, uint64_t address)
{
    for (unsigned i = 0; i < spans->len; i++) {
        if (span_holds(g_array_index(spans, struct span, i), address))
            return true;
    }
    return false;
}

/* The function or part around an address, by its symbol or else its unwind range. */
bool code_span_at(struct binary *binary, uint64_t address, struct span *span);

/* struct span: the executable segments. */
const GArray *code_segments(struct binary *binary);

/* Like binary_read(), but only from those segments, and quick for addresses near the last one. */
size_t code_read(struct binary *binary, uint64_t address, uint8_t *buffer, size_t size);

/* Also refuses an instruction that the loader changes, since the kernel would run the file's version. */
bool code_decode(struct binary *binary, uint64_t address, struct instruction *out);

/* If a PLT entry is at the address, the GOT slot that decides at run time where it leads; else 0. */
uint64_t code_slot_of_stub(struct binary *binary, uint64_t address);

/* Whether decoding from the start of the span arrives at the address. A uprobe anywhere else corrupts the code. */
bool code_starts_instruction(struct binary *binary, struct span span, uint64_t address);

/* The frame address at an instruction is a register plus a distance; NO_REGISTER stands for any other rule. */
struct frame_rule {
    unsigned base;
    int64_t distance;
};

bool code_frame_rule(struct binary *binary, uint64_t address, struct frame_rule *rule);

/* Whether the CFI says that more than a return address is on the stack here, so that this is no call's edge. */
bool code_has_frame(struct binary *binary, uint64_t address);

/* Decodes a span from start to end. If it stops with `next` short of the end, the rest is not code. */
struct sweep {
    struct binary *binary;
    uint64_t next, end;
    uint64_t window_start;
    size_t window_size;
    uint8_t window[512];
};

void sweep_init(struct sweep *sweep, struct binary *binary, struct span span);
bool sweep_next(struct sweep *sweep, struct instruction_outline *out);
bool sweep_next_decoded(struct sweep *sweep, struct instruction *out);
