/*
 * perf.data holds addresses, and perf looks their names up in files. So that it finds the names that snag found,
 * for JIT code, the kernel and programs that are long gone alike, each module becomes a small ELF file of symbols
 * in the folder FILE.snag-symbols, and has one place in an address space that all processes share.
 */
#pragma once

#include "base/error.h"
#include "events/stack.h"

#define PERF_MODULE_SIZE (UINT64_C(1) << 32)

struct perf_module {
    char *path; /* absolute */
    uint64_t start;
    bool is_kernel;

    /* The rest is perf_symbols.c's own. */
    GHashTable *names_by_offset, *offsets_by_name;
    uint64_t next_spare_offset;
};

struct perf_place {
    const struct perf_module *module;
    uint64_t address;
};

struct perf_symbols *perf_symbols_create(const char *data_path);
void perf_symbols_destroy(struct perf_symbols *symbols);

/* An address for which perf will find this frame's function: within its module, the frame's own where possible. */
struct perf_place perf_symbols_place(struct perf_symbols *symbols, const struct frame *frame);

/* Both take the folder that holds the perf.data. Writing replaces the symbols of an earlier file of that name. */
bool perf_symbols_write(const struct perf_symbols *symbols, int folder_fd, GError **error);
void perf_symbols_remove(int folder_fd, const char *data_path);
