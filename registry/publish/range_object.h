/*
 * The smallest ELF object that gives a range of generated code a name. It uses only libc, because the library for
 * runtimes is built from it as well as snag.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct code_description {
    const char *name;
    uint64_t address, size;
    const void *code;     /* `size` bytes, or NULL to leave them out */
    const void *eh_frame; /* or NULL */
    size_t eh_frame_size;
    uint64_t eh_frame_address; /* what its relative pointers count from */
};

/* NULL if memory ran out. The caller frees it with free(). */
__attribute__((visibility("hidden"))) void *snag_range_object(const struct code_description *code, size_t *size);
