/* What reading ELF files needs to know about the CPU. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern const uint16_t machine_number; /* e_machine */

struct relocation_kind {
    size_t size; /* of the field; 0 for a kind that CFI and DWARF addresses do not use */
    bool is_relative;
};

struct relocation_kind machine_relocation_kind(uint32_t type);

/* Whether it fills a GOT slot with a variable's address. */
bool machine_is_got_relocation(uint32_t type);

/* Whether the byte occurs in what fills the gaps between functions. */
bool machine_may_be_padding(uint8_t byte);

/* Globs for the paths of the programs that run another by translating its code. A NULL ends the list. */
extern const char *const machine_translators[];

enum {
    MACHINE_STUB_SIZE = 16
};

/* The GOT slot through which the PLT stub at `address` jumps. */
bool machine_stub_slot(const uint8_t *code, size_t size, uint64_t address, uint64_t *slot);
