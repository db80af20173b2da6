#include "arch/copy_hooks.h"

#include "probe/code.h"
#include "symbols/plt.h"
#include "symbols/symbol_table.h"

enum {
    MAX_WRAPPER_BYTES = 512,
    MAX_SKIPPED = 4,
    NEEDED_REGISTERS =
        1 << REGISTER_RAX | 1 << REGISTER_RDI | 1 << REGISTER_RSI | 1 << REGISTER_RDX | 1 << REGISTER_R10,
};

static const struct {
    const char *name;
    enum copy_hook after, before; /* `before` is 0 where there is nothing to search yet */
} wrappers[] = {
    {"mprotect", HOOK_MPROTECT, HOOK_MPROTECT},
    {"pkey_mprotect", HOOK_MPROTECT, HOOK_MPROTECT},
    {"mremap", HOOK_AFTER_MREMAP, HOOK_BEFORE_MREMAP},
    {"mmap", HOOK_AFTER_MMAP, 0},
};

static bool takes_probe(const struct instruction *instruction)
{
    return !instruction->refusal && instruction->flow != FLOW_CALL;
}

static void add_site(struct binary *binary, uint64_t address, enum copy_hook hook, GArray *sites)
{
    struct copy_hook_site site = {.hook = hook};
    if (binary_address_to_offset(binary, address, &site.offset))
        g_array_append_val(sites, site);
}

/*
 * Just after the system call comes the test of its result, whose branch is cheap to probe. Nothing before the call is.
 */
static void add_site_after(struct binary *binary, const struct instruction *call, enum copy_hook hook, GArray *sites)
{
    struct instruction first, next;
    if (!code_decode(binary, call->address + call->length, &first))
        return;
    next = first;
    for (unsigned skipped = 0; skipped < MAX_SKIPPED && !next.is_emulated; skipped++) {
        bool can_skip = next.flow == FLOW_NEXT && !(next.written_registers & NEEDED_REGISTERS);
        if (!can_skip || !code_decode(binary, next.address + next.length, &next))
            break;
    }
    const struct instruction *chosen = next.is_emulated && takes_probe(&next) ? &next : &first;
    if (takes_probe(chosen))
        add_site(binary, chosen->address, hook, sites);
}

static void add_wrapper(struct binary *binary, const struct symbol *wrapper, enum copy_hook hook, GArray *sites)
{
    struct sweep sweep;
    struct instruction instruction;
    sweep_init(&sweep, binary,
               (struct span){wrapper->address, wrapper->address + MIN(wrapper->size, MAX_WRAPPER_BYTES)});
    while (sweep_next_decoded(&sweep, &instruction)) {
        if (instruction.flow == FLOW_SYSTEM_CALL)
            add_site_after(binary, &instruction, hook, sites);
    }
}

/* Looking for a symbol takes time in a large program, so this is asked first. */
static bool may_hold_c_library(struct binary *binary)
{
    const char *soname = binary_soname(binary);
    return soname ? g_str_has_prefix(soname, "libc.") : !binary_interpreter(binary);
}

static void add_stub(struct binary *binary, const char *name, enum copy_hook hook, GArray *sites)
{
    uint64_t address;
    struct instruction first;
    if (!plt_find_stub(binary, name, &address) || !code_decode(binary, address, &first))
        return;
    if (takes_probe(&first))
        add_site(binary, address, hook, sites);
}

GArray *copy_hooks_find(struct binary *binary, bool with_stubs)
{
    GArray *sites = g_array_new(false, false, sizeof(struct copy_hook_site));
    for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++) {
        struct symbol wrapper;
        if (may_hold_c_library(binary) && binary_find_symbol(binary, wrappers[i].name, &wrapper))
            add_wrapper(binary, &wrapper, wrappers[i].after, sites);
        else if (with_stubs && wrappers[i].before)
            add_stub(binary, wrappers[i].name, wrappers[i].before, sites);
    }
    return sites;
}
