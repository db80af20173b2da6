/*
 * Finds copied traps in a range of memory, and puts the original bytes back. A mark is only a hint, since code repeats
 * itself and has the trap's byte among its operands. So the memory is compared with the file in both directions, and a
 * byte is changed only as the longest likeness that covers it says. It uses no more of GLib than malloc().
 */
#pragma once

#include "safeguard/trap_table.h"

struct copy_search {
    const struct trap_index *traps;
    int memory; /* a descriptor whose offsets are addresses */
    uint64_t start, end;

    /* Lends a descriptor for an entry's `file` until the search ends. -1 if its traps are no concern here. */
    int (*open_file)(void *user, int file);
    /* Whether anything may have been put there. May be NULL. */
    bool (*is_in_use)(void *user, uint64_t start, uint64_t end);
    /* Says early that there is something to mend. May be NULL, and may be called often. */
    void (*on_found)(void *user);
    void *user;
    pid_t thread; /* that waits, and whose memory it is */
};

struct copy_search_result {
    uint64_t mended, unmended;
};

struct copy_search_result copy_search_run(const struct copy_search *search);
