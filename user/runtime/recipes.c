#include "runtime/recipes.h"

#include <string.h>

#include "bpf/python_walk.h"
#include "bpf/v8_walk.h"
#include "kernel/map.h"
#include "proc/proc.h"

struct placed {
    struct recipe recipe;
    struct layout_key key; /* zeros until it is known */
};

struct recipes {
    int map;
    GHashTable *placed; /* by struct context */
    GHashTable *users;  /* a key's stack_start -> how many contexts have it */
    bool has_waiting;
};

struct recipes *recipes_create(int map)
{
    struct recipes *recipes = g_new(struct recipes, 1);
    *recipes =
        (struct recipes){map, g_hash_table_new_full(NULL, NULL, NULL, g_free), .users = g_hash_table_new(NULL, NULL)};
    return recipes;
}

void recipes_destroy(struct recipes *recipes)
{
    g_hash_table_unref(recipes->placed);
    g_hash_table_unref(recipes->users);
    g_free(recipes);
}

static unsigned add_users(struct recipes *recipes, const struct layout_key *key, int more)
{
    void *name = GSIZE_TO_POINTER(key->stack_start ^ key->code_end);
    unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(recipes->users, name)) + more;
    if (count)
        g_hash_table_insert(recipes->users, name, GUINT_TO_POINTER(count));
    else
        g_hash_table_remove(recipes->users, name);
    return count;
}

static void publish(struct recipes *recipes, const struct context *context, struct placed *placed)
{
    struct proc_status status;
    if (!placed->key.code_end && proc_read_status(context_live_thread(context), &status, NULL))
        placed->key = (struct layout_key){status.stack_start, status.code_end};
    recipes->has_waiting |= !placed->key.code_end;
    if (!placed->key.code_end)
        return;
    add_users(recipes, &placed->key, 1);
    map_put(recipes->map, &placed->key, &placed->recipe);
}

void recipes_put(struct recipes *recipes, const struct context *context, const struct context *parent,
                 const struct recipe *recipe)
{
    const struct placed *known = g_hash_table_lookup(recipes->placed, context);
    /* Padding that differs only costs a write. */
    if (known && !memcmp((const char *)&known->recipe, (const char *)recipe, sizeof *recipe))
        return;
    recipes_drop(recipes, context);
    const struct placed *inherited = g_hash_table_lookup(recipes->placed, parent);
    struct placed *placed = g_new(struct placed, 1);
    *placed = (struct placed){*recipe, inherited ? inherited->key : (struct layout_key){0}};
    g_hash_table_insert(recipes->placed, (void *)context, placed);
    publish(recipes, context, placed);
}

void recipes_retry(struct recipes *recipes)
{
    if (!recipes->has_waiting)
        return;
    recipes->has_waiting = false;
    GHashTableIter all;
    g_hash_table_iter_init(&all, recipes->placed);
    for (void *context, *placed; g_hash_table_iter_next(&all, &context, &placed);) {
        if (!((const struct placed *)placed)->key.code_end)
            publish(recipes, context, placed);
    }
}

void recipes_drop(struct recipes *recipes, const struct context *context)
{
    const struct placed *placed = g_hash_table_lookup(recipes->placed, context);
    if (placed && placed->key.code_end && !add_users(recipes, &placed->key, -1))
        map_delete(recipes->map, &placed->key);
    g_hash_table_remove(recipes->placed, context);
}

bool recipe_read_memory(const void *memory, void *to, __u32 size, __u64 address)
{
    bool is_read = memory_read(memory, address, to, size);
    if (!is_read)
        memset(to, 0, size);
    return is_read;
}

static void walk_python(const struct python_recipe *recipe, const struct memory *memory, struct trail *trail)
{
    for (int i = 0; i < MAX_PYTHON_THREADS && python_seek_state(recipe_read_memory, memory, recipe, trail);)
        i++;
    if (!python_state_suits(recipe_read_memory, memory, recipe, trail, trail->cursor))
        return;
    python_begin_frames(recipe_read_memory, memory, recipe, trail);
    for (int i = 0; i <= MAX_TRAIL_STEPS && python_take_frame(recipe_read_memory, memory, recipe, trail);)
        i++;
}

void recipe_walk(const struct recipe *recipe, pid_t pid, const struct registers *registers, const struct memory *memory,
                 struct trail *trail)
{
    const uint64_t *values = registers->value;
    trail_begin(trail, pid, registers->thread_pointer);
    if (recipe->kind == RECIPE_PYTHON)
        return walk_python(&recipe->python, memory, trail);
    v8_begin_frames(recipe_read_memory, memory, &recipe->v8, trail, values[REGISTER_SP], values[REGISTER_FP],
                    values[REGISTER_ARGUMENT], values[REGISTER_SP] + MAX_STACK_BYTES);
    for (int i = 0; i < V8_MAX_TURNS && v8_take_frame(recipe_read_memory, memory, &recipe->v8, trail);)
        i++;
}
