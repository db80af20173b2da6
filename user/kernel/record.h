/* What follows a struct record in the event ring. Only this knows the order, so a new section is a tag here. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "bpf/shared.h"

enum record_section {
    SECTION_COPIES,        /* the memory that a site's `fetch` read, as a series of struct vm_copy */
    SECTION_KERNEL_FRAMES, /* addresses, innermost first */
    SECTION_STACK,
    SECTION_INTERRUPTED_STACK,
    SECTION_OTHER_STACK,
    SECTION_TRAIL,
};

/* Its bytes are the record's. Only a stack has an address. */
struct memory_piece record_section(const struct record *record, enum record_section section);

enum {
    MAX_RECORD_COPIES = VM_FETCH_SIZE / sizeof(struct vm_copy)
};

/* The pieces of SECTION_COPIES, whose bytes are the record's. Returns how many there are. */
size_t record_copies(const struct record *record, struct memory_piece pieces[MAX_RECORD_COPIES]);

struct registers record_registers(const struct record *record);
