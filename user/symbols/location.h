/* Where a value lives at one address: pieces in memory, in registers, computed or constant. Gaps are unavailable. */
#pragma once

#include "bpf/arch/registers.h"
#include "symbols/binary.h"
#include "symbols/location_code.h"

enum {
    LOCATION_MAX_DEPTH = 8 /* words of the machine's stack that a piece's program may use */
};

enum piece_kind {
    PIECE_MEMORY,   /* the program gives its address */
    PIECE_COMPUTED, /* the program gives its value */
    PIECE_REGISTER, /* the same, and the program is just register `number` */
    PIECE_VECTOR,   /* the start of vector register `number` */
    PIECE_CONSTANT,
};

struct piece {
    enum piece_kind kind;
    unsigned number;
    uint64_t offset, size; /* the bytes of the value that it holds */
    struct program program;
    const uint8_t *bytes; /* of a constant */
};

/* The pieces are in order, and do not overlap. */
struct location {
    const struct piece *pieces;
    size_t count;
};

/* NULL if there are no pieces. */
const struct location *location_new(const struct piece *pieces, size_t count, struct arena *arena);

/* One piece, in memory or computed. */
const struct location *location_of_code(enum piece_kind kind, const GArray *code, uint64_t size, struct arena *arena);

/* A word of what the kernel says of an event. */
const struct location *location_of_argument(unsigned index, struct arena *arena);

struct piece piece_in_register(unsigned number, uint64_t offset, uint64_t size, struct arena *arena);

/* The bytes from `offset` on, as a value of their own. `location` may be NULL. */
const struct location *location_from_offset(const struct location *location, uint64_t offset, struct arena *arena);

/* For a value of another module, which was located with 0 as the program counter: its bias is that binding. */
const struct location *location_bound(const struct location *location, unsigned slot, struct arena *arena);

/* For the same value after registers have changed, each by `changes[number]`. */
const struct location *location_shifted(const struct location *location, const int64_t changes[REGISTER_COUNT],
                                        struct arena *arena);

/* Emits code that pushes `size` bytes (1 to 8) of the value, zero extended. False if BPF cannot have them all. */
bool location_emit_load(const struct location *location, uint64_t offset, size_t size, GArray *code);

/* Emits code that pushes the address of those bytes. False unless they lie together in memory. */
bool location_emit_address(const struct location *location, uint64_t offset, uint64_t size, GArray *code);

/* The place in a program for which a DWARF location is wanted. */
struct location_site {
    struct binary *binary;
    Dwarf_Die *function; /* the real one, which has the frame base; NULL for a global */
    uint64_t address;
    uint64_t pc;   /* what the program counter holds there */
    bool is_entry; /* nothing of the function has run, so the registers have their entry values */
    bool is_start; /* of a function or an inlined copy: of several locations for this address, the first is wanted */
};

/* From a variable's DW_AT_location or DW_AT_const_value. NULL if it is nowhere. */
const struct location *location_from_die(const struct location_site *site, Dwarf_Die *variable, uint64_t size,
                                         struct arena *arena);

/* A program that pushes the return address of the function at the site; empty if its CFI does not tell. */
struct program location_of_return_address(const struct location_site *site, struct arena *arena);

/* Whether all of it is in the caller's part of the stack. `location` may be NULL. */
bool location_is_callers_slot(const struct location_site *site, const struct location *location);

/* Whether a variable's location is a list by address. A single one may hold only once the prologue has run. */
bool location_is_list(Dwarf_Die *variable);

/*
 * Where a parameter is at the entry, from where it is once the prologue has run. What cannot be traced back to a
 * register or to the caller's part of the stack is left out.
 */
const struct location *location_before_prologue(const struct location_site *entry, Dwarf_Die *variable, uint64_t size,
                                                struct arena *arena);
