#include "symbols/go_functions.h"

#include "symbols/sections.h"

static const uint32_t magic_1_18 = 0xfffffff0, magic_1_20 = 0xfffffff1;

static struct cursor from_offset(struct cursor bytes, uint64_t offset)
{
    cursor_take(&bytes, offset);
    return bytes;
}

void go_functions_walk(Elf *elf, elf_symbol_visitor *visit, void *user)
{
    GElf_Shdr section;
    struct cursor table = section_bytes(section_named(elf, ".gopclntab", &section)
                                            ?: section_named(elf, ".data.rel.ro.gopclntab", &section));
    struct {
        uint32_t magic, sizes;
        uint64_t function_count, file_count, text_start, names, units, files, values, functions;
    } header;
    if (table.left < sizeof header)
        return;
    memcpy(&header, table.at, sizeof header);
    if ((header.magic != magic_1_18 && header.magic != magic_1_20) || !header.text_start)
        return;

    /* Pairs of a function's start and the offset of its record, and last the end of the code. */
    struct cursor names = from_offset(table, header.names), records = from_offset(table, header.functions);
    struct cursor pairs = records;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    uint32_t end = cursor_u32(&pairs);
    for (uint64_t i = 0; i < header.function_count; i++) {
        uint32_t start = end;
        struct cursor record = from_offset(records, cursor_u32(&pairs));
        end = cursor_u32(&pairs);
        bool agrees = cursor_u32(&record) == start && start <= end;
        struct cursor text = from_offset(names, cursor_u32(&record));
        const char *name = cursor_string(&text);
        if (pairs.failed || record.failed || !agrees || !name)
            return;
        /* The wrapper between Go's two calling conventions has its function's name, and would count each call again. */
        bool is_wrapper = !strchr(name, '[') && !g_hash_table_add(seen, (void *)name);
        g_autofree char *whole_name = g_strconcat(name, is_wrapper ? ".wrapper" : "", NULL);
        struct elf_symbol found = {
            .symbol = {.name = whole_name, .address = header.text_start + start, .size = end - start},
        };
        if (*name && !visit(&found, user))
            return;
    }
}
