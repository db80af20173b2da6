/* The table with which Go's runtime names its own functions. It survives stripping. From Go 1.18 on. */
#pragma once

#include "symbols/elf_symbols.h"

/* A symbol's name lasts only for the visit. */
void go_functions_walk(struct binary *binary, elf_symbol_visitor *visit, void *user);

/* What a caller keeps on its stack for the function's arguments and results, those in registers included. */
bool go_function_argument_room(struct binary *binary, uint64_t entry, uint32_t *bytes);

/* How far the stack pointer at `pc` is below the return address of the function that begins at `entry`. */
bool go_function_stack_depth(struct binary *binary, uint64_t entry, uint64_t pc, int32_t *depth);
