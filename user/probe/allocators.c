#include "probe/allocators.h"

#include "arch/abi.h"
#include "bpf/shared.h"
#include "symbols/symbol_table.h"

/* A letter for each argument: a size or a factor of it, the old block, where the new one's address goes, or none. */
struct signature {
    const char *name, *arguments;
    bool needs_prefix; /* a program may well have a function of that name that is something else */
};

// clang-format off
static const struct signature in_c[] = {
    {"malloc", "s", false}, {"calloc", "ss", false}, {"realloc", "os", false}, {"reallocarray", "oss", false},
    {"memalign", "-s", false}, {"aligned_alloc", "-s", false}, {"posix_memalign", "p-s", false}, {"valloc", "s", false},
    {"pvalloc", "s", false}, {"mallocx", "s", false}, {"rallocx", "os", false},
    {"free", "o", false}, {"cfree", "o", false}, {"free_sized", "o", false}, {"free_aligned_sized", "o", false},
    {"dallocx", "o", false}, {"sdallocx", "o", false},
    {"zalloc", "s", true}, {"malloc_aligned", "s", true}, {"zalloc_aligned", "s", true}, {"realloc_aligned", "os", true},
    {"new", "s", true}, {"newarray", "s", true},
    {"delete", "o", true}, {"deletearray", "o", true}, {"delete_sized", "o", true}, {"deletearray_sized", "o", true},
};

/* Their forms for arrays have an 'a' as the fourth letter. */
static const struct signature operators[] = {
    {"_Znwm", "s", false}, {"_ZnwmRKSt9nothrow_t", "s", false}, {"_ZnwmSt11align_val_t", "s", false},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", "s", false},
    {"_ZdlPv", "o", false}, {"_ZdlPvm", "o", false}, {"_ZdlPvRKSt9nothrow_t", "o", false},
    {"_ZdlPvSt11align_val_t", "o", false}, {"_ZdlPvmSt11align_val_t", "o", false},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", "o", false},
};
// clang-format on

/* jemalloc's, as C programs and Rust's crate build it; tcmalloc's; mimalloc's. */
static const char *const prefixes[] = {"", "je_", "_rjem_", "tc_", "mi_"};

static void add_function(GArray *functions, const char *name, const char *arguments, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    unsigned factors = 0;
    for (size_t i = 0; arguments[i]; i++) {
        if (arguments[i] == '-')
            continue;
        location_emit_load(abi_argument_register(i, arena), 0, sizeof(uint64_t), code);
        if (arguments[i] != 's')
            code_emit(code, OP_SAVE, arguments[i] == 'o' ? HEAP_OLD_BLOCK : HEAP_PLACE, 0);
        else if (factors++)
            code_op(code, OP_MULTIPLY);
    }
    if (factors)
        code_emit(code, OP_SAVE, HEAP_SIZE, 0);
    struct allocator_function function = {arena_strdup(arena, name), code_finish(code, arena), factors > 0};
    g_array_append_val(functions, function);
}

static bool has_function(struct binary *binary, const char *prefix, const char *name)
{
    g_autofree char *whole = g_strconcat(prefix, name, NULL);
    struct symbol symbol;
    return binary_find_symbol(binary, whole, &symbol) && symbol.kind != SYMBOL_DATA;
}

/*
 * Where a file has no allocator of its own, C++'s operators and Rust's allocator call another's, and are seen there.
 * Probes on them would double the cost.
 */
GArray *allocators_in(struct binary *binary, struct arena *arena)
{
    GArray *functions = g_array_new(false, false, sizeof(struct allocator_function));
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (!has_function(binary, prefixes[i], "free") && !has_function(binary, prefixes[i], "sdallocx"))
            continue;
        for (size_t k = 0; k < G_N_ELEMENTS(in_c); k++) {
            g_autofree char *name = g_strconcat(prefixes[i], in_c[k].name, NULL);
            if (*prefixes[i] || !in_c[k].needs_prefix)
                add_function(functions, name, in_c[k].arguments, arena);
        }
    }
    for (size_t i = 0; functions->len && i < G_N_ELEMENTS(operators); i++) {
        g_autofree char *for_arrays = g_strdup(operators[i].name);
        for_arrays[strlen("_Zn")] = 'a';
        add_function(functions, operators[i].name, operators[i].arguments, arena);
        add_function(functions, for_arrays, operators[i].arguments, arena);
    }
    return functions;
}
