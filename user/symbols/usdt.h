/* Statically defined probes, from .note.stapsdt. */
#pragma once

#include "symbols/binary.h"

struct usdt_note {
    const char *provider, *name;
    const char *arguments; /* "-4@%edi 8@-16(%rbp)" */
    uint64_t address;
    uint64_t semaphore; /* an address, or 0 */
};

const struct usdt_note *binary_usdt_notes(struct binary *binary, size_t *count);
