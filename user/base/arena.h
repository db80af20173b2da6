/* Memory for a tree of small objects that are freed together. A zeroed arena is empty. */
#pragma once

#include <glib.h>

struct arena {
    struct arena_block *block;
    size_t used;
};

/* Zeroed, and aligned for any type. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
#define arena_new(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

/* Copies, and adds a NUL. */
void *arena_copy(struct arena *arena, const void *bytes, size_t size);

/* NULL gives NULL. */
char *arena_strdup(struct arena *arena, const char *string);

/* Frees the objects but keeps a block, for an arena that is filled once an event. */
void arena_reset(struct arena *arena);
void arena_deinit(struct arena *arena);

#define auto_arena __attribute__((cleanup(arena_deinit))) struct arena
