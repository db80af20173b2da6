/* An ELF object from a target's memory, and everything that snag then asks of it. */
#include <stdlib.h>

#include "symbols/source.h"
#include "symbols/symbol_table.h"
#include "symbols/usdt.h"

enum {
    MAX_SYMBOLS = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void ask_about(struct binary *binary, uint64_t address)
{
    size_t count;
    uint64_t other;
    uint8_t code[32];
    struct source_line line;
    source_frames_at(binary, address, true, &count);
    source_line_at(binary, address, &line);
    source_prologue_end(binary, address, &other);
    binary_bias(binary, 0x1000, address, &other);
    binary_read(binary, address, code, sizeof code);
    free(binary_cfi_row(binary, address));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_ptr(binary) binary = binary_from_memory(data, size, "fuzz", NULL);
    if (!binary)
        return 0;
    size_t count;
    struct symbol found;
    uint32_t line;
    binary_soname(binary);
    binary_interpreter(binary);
    binary_usdt_notes(binary, &count);
    binary_find_symbol(binary, "main", &found);
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < MIN(count, MAX_SYMBOLS); i++)
        ask_about(binary, symbols[i].address + symbols[i].size / 2);
    ask_about(binary, binary_entry(binary));
    g_array_unref(source_inlined_copies(binary, "*"));
    g_array_unref(source_line_addresses(binary, "scopes.cc", 10, &line));
    return 0;
}
