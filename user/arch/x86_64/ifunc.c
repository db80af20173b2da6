#include "arch/ifunc.h"

#include <string.h>

#include "symbols/relocations.h"
#include "symbols/symbol_table.h"

enum {
    MAX_IMPLEMENTATIONS = 32,
    MAX_HELPER_DEPTH = 2,
    MAX_HELPERS = 16,
};

struct search {
    struct binary *binary;
    uint64_t resolver;
    GArray *addresses;
    GArray *slots; /* uint64_t: data that the resolver refers to, which may hold the addresses of functions */
    unsigned helpers;
    bool uses_vdso;
};

static bool add_function(struct search *search, uint64_t address)
{
    struct span span;
    if (address == search->resolver || !code_span_at(search->binary, address, &span) || span.start != address)
        return false;
    for (unsigned i = 0; i < search->addresses->len; i++) {
        if (g_array_index(search->addresses, uint64_t, i) == address)
            return true;
    }
    g_array_append_val(search->addresses, address);
    return true;
}

static void note_reference(struct search *search, const struct instruction_operand *operand)
{
    static const char vdso_prefix[] = "__vdso_";
    uint64_t address = operand->displacement;
    char text[sizeof(vdso_prefix) - 1];
    if (!address || operand->base != NO_REGISTER)
        return;
    if (operand->size == 0 && add_function(search, address))
        return;
    if (binary_read(search->binary, address, text, sizeof(text)) == sizeof(text) &&
        memcmp(text, vdso_prefix, sizeof(text)) == 0)
        search->uses_vdso = true;
    if (operand->is_memory && (operand->size == 0 || operand->size == sizeof(uint64_t)))
        g_array_append_val(search->slots, address);
}

/* Without optimisation, the choice may be left to a helper. */
static void search_function(struct search *search, uint64_t entry, unsigned depth)
{
    struct span span;
    struct sweep sweep;
    struct instruction instruction;
    if (search->helpers++ > MAX_HELPERS || !code_span_at(search->binary, entry, &span))
        return;
    for (sweep_init(&sweep, search->binary, span); sweep_next_decoded(&sweep, &instruction);) {
        if (instruction.flow == FLOW_NEXT && search->addresses->len <= MAX_IMPLEMENTATIONS)
            note_reference(search, &instruction.operand);
    }
    if (search->addresses->len || depth == MAX_HELPER_DEPTH)
        return;
    for (sweep_init(&sweep, search->binary, span); sweep_next_decoded(&sweep, &instruction);) {
        if (instruction.is_direct && !span_holds(span, instruction.target))
            search_function(search, instruction.target, depth + 1);
    }
}

static bool take_if_same_address(const struct relocation *relocation, void *user)
{
    struct relocation *wanted = user;
    if (relocation->address == wanted->address)
        wanted->value = relocation->value;
    return relocation->address != wanted->address;
}

/* What a pointer in the data holds once it is relocated. */
static uint64_t pointer_at(struct binary *binary, uint64_t slot)
{
    struct relocation wanted = {.address = slot};
    binary_read(binary, slot, &wanted.value, sizeof(wanted.value));
    relocations_walk(binary, take_if_same_address, &wanted);
    return wanted.value;
}

/* A slot is a table if a symbol says that it is longer than one pointer. */
static void search_slot(struct search *search, uint64_t slot)
{
    size_t count, length = 1;
    const struct symbol *symbols = binary_symbols(search->binary, &count);
    for (size_t i = 0; i < count && symbols[i].address <= slot; i++) {
        if (symbols[i].address == slot)
            length = CLAMP(symbols[i].size / sizeof(uint64_t), 1, MAX_IMPLEMENTATIONS);
    }
    for (size_t i = 0; i < length; i++)
        add_function(search, pointer_at(search->binary, slot + i * sizeof(uint64_t)));
}

const char *ifunc_implementations(struct binary *binary, uint64_t resolver, GArray *addresses)
{
    g_autoptr(GArray) slots = g_array_new(false, false, sizeof(uint64_t));
    struct search search = {.binary = binary, .resolver = resolver, .addresses = addresses, .slots = slots};
    search_function(&search, resolver, 0);
    if (search.uses_vdso)
        return "it runs in the vDSO, which takes no uprobes; probe its caller";
    for (unsigned i = 0; i < MIN(slots->len, MAX_IMPLEMENTATIONS); i++)
        search_slot(&search, g_array_index(slots, uint64_t, i));
    if (addresses->len == 0 || addresses->len > MAX_IMPLEMENTATIONS)
        return "it is an IFUNC whose resolver does not show its implementations; probe those by name";
    return NULL;
}
