/* What the CPU's calling conventions say about where values are. Each location that these give lives in the arena. */
#pragma once

#include "symbols/location.h"
#include "symbols/type.h"

enum {
    ABI_ARGUMENT_REGISTERS = 6,
    ABI_ENTRY_FRAME_OFFSET = 8, /* from the stack pointer at a function's entry to its frame address */
};

/* A call whose arguments are placed one after another. It counts the registers and the bytes of stack used so far. */
struct abi_call {
    unsigned registers, vectors;
    uint64_t stack;
    bool is_llvm;
    bool is_lost; /* an argument could not be placed, so neither can those after it */
};

struct abi_call abi_call_begin(const struct type *result, bool is_llvm);

/* Where the next argument is at the function's entry; NULL if unknown. */
const struct location *abi_next_argument(struct abi_call *call, const struct type *type, struct arena *arena);

/* Where a result is when the function returns; NULL if unknown. */
const struct location *abi_result(const struct type *type, struct arena *arena);

/* The same for Rust's own convention, as far as that can be told from the type. `is_pair`: it is two words. */
const struct location *abi_rust_result(const struct type *type, bool is_pair, struct arena *arena);

/* A value at that offset in the caller's part of the stack, at a function's entry and at its return. */
const struct location *abi_on_stack(uint64_t offset, uint64_t size, struct arena *arena);

/* The Nth integer argument of a function of which nothing else is known. */
const struct location *abi_argument_register(unsigned index, struct arena *arena);
const struct location *abi_go_argument_register(unsigned index, struct arena *arena);

/*
 * The registers of Go's next argument, or of its next result. NULL if it is on the stack, or if the call is lost. Begin
 * with a zeroed `call` for the arguments, and with another for the results.
 */
const struct location *abi_go_next_value(struct abi_call *call, const struct type *type, struct arena *arena);

/* Whether a register holds a value of the caller's own at entry, and so cannot hold an argument. */
bool abi_is_preserved(unsigned number);

/*
 * Puts a piece, whose offset and size are already set, in the register that has this number in DWARF. False for a
 * register that snag cannot read.
 */
bool abi_register_piece(uint64_t dwarf_number, struct piece *piece, struct arena *arena);

/* "rdi", "edi", "rip" and so on, and "pc" and "sp". NULL for any other name. */
const struct location *abi_named_register(const char *name, struct arena *arena);

/* An operand in the assembler's syntax, such as "-8(%rbp)", in the instruction at `address`. NULL if not understood. */
const struct location *abi_operand(struct binary *binary, const char *operand, uint64_t address, uint64_t size,
                                   struct arena *arena);
