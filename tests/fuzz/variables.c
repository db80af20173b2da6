/* The types and locations of any ELF file, read from memory in which every word points somewhere. */
#include <string.h>

#include "expr/values.h"
#include "symbols/function.h"
#include "symbols/symbol_table.h"
#include "symbols/variable_global.h"

enum {
    MAX_FUNCTIONS = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t read_anywhere(const struct memory *memory G_GNUC_UNUSED, uint64_t address, void *buffer, size_t size)
{
    memset(buffer, (uint8_t)address | 1, size);
    return size;
}

static void show(struct variables variables, struct arena *arena)
{
    static const uint8_t vectors[VECTOR_REGISTER_COUNT][VECTOR_REGISTER_SIZE];
    struct registers registers = {.known = REGISTERS_ALL, .vectors = vectors};
    memset(registers.value, 1, sizeof(registers.value));
    g_assert(program_fits(values_compile_fetch((struct program){0}, variables, arena)));
    values_read(variables, &(struct value_source){&registers, .memory = &(struct memory){read_anywhere}}, arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_ptr(binary) binary = binary_from_memory(data, size, "input", NULL);
    if (!binary)
        return 0;
    auto_arena arena = {0};
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (const struct symbol *symbol = symbols; count && symbol < symbols + MIN(count, MAX_FUNCTIONS); symbol++) {
        uint64_t middle = symbol->address + symbol->size / 2;
        struct variable global;
        show(variables_moved(variables_at_entry(binary, symbol->address, true, &arena), 1, -8, &arena), &arena);
        show(variables_in_scope(binary, middle, middle, 0, VARIABLES_PARAMETERS | VARIABLES_LOCALS, &arena), &arena);
        show(variables_at_return(binary, symbol->address, true, &arena), &arena);
        if (global_find_variable(binary, middle, symbol->name, &global, &arena) == GLOBAL_FOUND)
            show((struct variables){&global, 1}, &arena);
        show(variables_of_usdt(binary, &(struct usdt_note){.arguments = symbol->name}, &arena), &arena);
        g_free(function_signature(binary, symbol->address));
    }
    return 0;
}
