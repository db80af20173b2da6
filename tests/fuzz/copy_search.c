/* Searches a target's memory for copies of its file, both untrusted. Only a trap may change, and only to the file's
 * byte. */
#include "safeguard/copy_search.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "bpf/shared.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int lend_file(void *user G_GNUC_UNUSED, int file)
{
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd file = memfd_create("file", 0);
    auto_fd memory = memfd_create("memory", 0);
    g_autofree uint8_t *copy = g_memdup2(data, size), *mended = g_malloc(size);
    g_autoptr(GHashTable) traps = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct trap_entry));
    g_assert(write(file, data, size) == (ssize_t)size);
    for (size_t at = 0; at < size && g_hash_table_size(traps) < 32; at++) {
        if (data[at] % 32 != 1)
            continue;
        g_hash_table_add(traps, GSIZE_TO_POINTER(at));
        trap_describe(file, at, traps, entries);
        copy[at] = BREAKPOINT_BYTE;
    }
    g_assert(write(memory, copy, size) == (ssize_t)size);
    struct trap_table *table = trap_table_create(NULL);
    for (size_t i = 0; i < entries->len; i++)
        trap_table_add(table, &g_array_index(entries, struct trap_entry, i));
    struct trap_index index = {0};
    trap_index_update(&index, table);
    copy_search_run(&(struct copy_search){&index, memory, size ? data[0] % size : 0, size + 9, .open_file = lend_file});
    g_assert(pread(memory, mended, size, 0) == (ssize_t)size);
    for (size_t at = 0; at < size; at++)
        g_assert(mended[at] == copy[at] || (copy[at] == BREAKPOINT_BYTE && mended[at] % 32 == 1));
    trap_index_deinit(&index);
    trap_table_destroy(table);
    return 0;
}
