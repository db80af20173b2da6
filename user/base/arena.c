#include "base/arena.h"

#include <stddef.h>
#include <string.h>

enum {
    FIRST_BLOCK_SIZE = 512,
    LARGEST_BLOCK_SIZE = 64 << 10,
};

struct arena_block {
    struct arena_block *previous;
    size_t size;
    max_align_t bytes[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    if (!g_size_checked_mul(&total, count, size) || total > G_MAXSSIZE)
        g_error("cannot allocate %zu objects of %zu bytes", count, size);
    total = (total + _Alignof(max_align_t) - 1) & -_Alignof(max_align_t);
    if (!arena->block || total > arena->block->size - arena->used) {
        size_t usual = arena->block ? MIN(arena->block->size * 2, LARGEST_BLOCK_SIZE) : FIRST_BLOCK_SIZE;
        struct arena_block *block = g_malloc(sizeof(*block) + MAX(total, usual));
        block->previous = arena->block;
        block->size = MAX(total, usual);
        *arena = (struct arena){.block = block};
    }
    void *object = (char *)arena->block->bytes + arena->used;
    arena->used += total;
    return memset(object, 0, total);
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    void *copy = arena_alloc(arena, size + 1, 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_strdup(struct arena *arena, const char *string)
{
    return string ? arena_copy(arena, string, strlen(string)) : NULL;
}

static void free_blocks(struct arena_block *block)
{
    while (block) {
        struct arena_block *previous = block->previous;
        g_free(block);
        block = previous;
    }
}

void arena_reset(struct arena *arena)
{
    if (arena->block)
        free_blocks(g_steal_pointer(&arena->block->previous));
    arena->used = 0;
}

void arena_deinit(struct arena *arena)
{
    free_blocks(arena->block);
    *arena = (struct arena){0};
}
