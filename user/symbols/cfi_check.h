/*
 * Call frame information is checked before libdw runs it. libdw makes room for any register that it names, and copies
 * that room for each state that it remembers, so a few bytes of a target's could take all the machine's memory.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/cleanup.h"
#include "base/cursor.h"

/* Borrows the ELF header's identity and the section's data. */
struct cfi_check *cfi_check_create(const unsigned char *identity, Elf_Data *data, bool is_eh_frame);
void cfi_check_destroy(struct cfi_check *check);
DEFINE_AUTO(cfi_check, cfi_check_destroy)

/* Whether the entries that follow one another from the start are safe to run. */
bool cfi_check_entries(struct cfi_check *check);

/* The same for those that an .eh_frame_hdr points to, which may lie anywhere. It is `distance` past the section. */
bool cfi_check_index(struct cfi_check *check, struct cursor index, uint64_t distance);
