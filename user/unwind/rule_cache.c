#include "unwind/rule_cache.h"

#include "arch/unwind_code.h"
#include "symbols/symbol_table.h"
#include "unwind/cfi.h"
#include "unwind/go_rules.h"

enum {
    FIRST_BITS = 4, /* a process may have many thousands of small JIT objects */
    MOST_BITS = 19, /* at 16 MiB the cache starts afresh */
};

struct slot {
    uint64_t key; /* 0 if free */
    struct rule rule;
};

/* Open addressing with the rules in place: this lookup is most of what a frame costs. */
struct rule_cache {
    struct memory code;
    struct binary *binary;
    struct slot *slots;
    unsigned bits;
    size_t used;
    struct arena rows;
};

static size_t read_code(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    return binary_read(((const struct rule_cache *)memory)->binary, address, buffer, size);
}

static void cache_destroy(void *attachment)
{
    struct rule_cache *cache = attachment;
    arena_deinit(&cache->rows);
    g_free(cache->slots);
    g_free(cache);
}

struct rule_cache *rule_cache_of(struct binary *binary)
{
    static const char key;
    struct rule_cache *cache = binary_attachment(binary, &key);
    if (!cache) {
        cache = g_new(struct rule_cache, 1);
        *cache = (struct rule_cache){{read_code}, binary, g_new0(struct slot, 1 << FIRST_BITS), .bits = FIRST_BITS};
        binary_attach(binary, &key, cache, cache_destroy);
    }
    return cache;
}

static struct slot *slot_for(const struct rule_cache *cache, uint64_t key)
{
    size_t index = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - cache->bits);
    while (cache->slots[index].key && cache->slots[index].key != key)
        index = (index + 1) & (((size_t)1 << cache->bits) - 1);
    return &cache->slots[index];
}

static void make_room(struct rule_cache *cache)
{
    size_t count = (size_t)1 << cache->bits;
    if (cache->used < count / 2)
        return;
    if (cache->bits == MOST_BITS) {
        memset(cache->slots, 0, count * sizeof *cache->slots);
        arena_reset(&cache->rows);
        cache->used = 0;
        return;
    }
    g_autofree struct slot *old = cache->slots;
    cache->slots = g_new0(struct slot, 2 * count);
    cache->bits++;
    for (size_t i = 0; i < count; i++)
        if (old[i].key)
            *slot_for(cache, old[i].key) = old[i];
}

static struct rule work_out(struct rule_cache *cache, uint64_t pc, bool is_return, enum code_origin origin)
{
    bool is_generated = origin == CODE_GENERATED;
    struct rule rule = {.kind = RULE_NONE};
    if (!is_generated && code_is_signal_return(&cache->code, pc))
        return (struct rule){.kind = RULE_SIGNAL_RETURN};
    if (!is_generated && binary_is_go(cache->binary) && go_rule(cache->binary, &cache->code, pc, is_return, &rule))
        return rule;
    if (cfi_rule(cache->binary, pc - is_return, &cache->rows, &rule))
        return rule;
    if (is_generated) {
        const struct symbol *function = binary_function_at(cache->binary, pc - is_return);
        return function ? code_rule_by_prologue(&cache->code, pc, is_return, function->address, function->size) : rule;
    }
    if (code_is_process_entry(&cache->code, binary_entry(cache->binary), pc - is_return) ||
        (is_return && code_is_thread_entry(&cache->code, pc)))
        return (struct rule){.kind = RULE_ROOT};
    if (origin == CODE_WITH_FRAME_POINTERS && is_return)
        return (struct rule){.kind = RULE_FRAME_POINTER};
    rule = code_rule_in_file(&cache->code, pc, is_return);
    /* Code that only jumps on, as an interpreter's handlers do, has no frame if a return address is on top. */
    if (origin == CODE_WITH_FRAME_POINTERS && (rule.kind == RULE_NEVER_RETURNS || rule.kind == RULE_NONE))
        return (struct rule){RULE_IF_AFTER_CALL, REGISTER_SP, RETURN_ADDRESS_OFFSET, .offset = sizeof(uint64_t)};
    const struct symbol *function =
        rule.kind == RULE_NEVER_RETURNS ? binary_function_at(cache->binary, pc - is_return) : NULL;
    return function ? code_rule_without_exit(&cache->code, pc, is_return, function->address, function->size) : rule;
}

const struct rule *rule_cache_find(struct rule_cache *cache, uint64_t pc, bool is_return, enum code_origin origin)
{
    uint64_t key = pc << 2 | is_return << 1 | 1;
    struct slot *slot = slot_for(cache, key);
    if (G_UNLIKELY(!slot->key)) {
        make_room(cache);
        slot = slot_for(cache, key);
        *slot = (struct slot){key, work_out(cache, pc, is_return, origin)};
        cache->used++;
    }
    return &slot->rule;
}

const struct memory *rule_cache_code(const struct rule_cache *cache)
{
    return &cache->code;
}
