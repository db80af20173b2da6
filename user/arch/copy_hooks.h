/* Where a binary asks the kernel for executable memory, so that a copy of probed code can be mended before it runs. */
#pragma once

#include "bpf/shared.h"
#include "symbols/binary.h"

struct copy_hook_site {
    uint64_t offset; /* in the file */
    enum copy_hook hook;
};

/*
 * The sites in the binary's own mprotect(), mremap() and mmap(), as a C library has them. `with_stubs` adds its PLT
 * entries for the first two, which serve where the C library itself is not to be probed. The caller frees the array of
 * struct copy_hook_site.
 */
GArray *copy_hooks_find(struct binary *binary, bool with_stubs);
