#include "symbols/go_functions.h"

#include "symbols/binary_parts.h"
#include "symbols/relocations.h"
#include "symbols/sections.h"

enum {
    SIZES = 0x08010000, /* padding, the size of the shortest instruction, and that of a pointer */
    MODULE_TEXT_OFFSET = 22 * 8,
    RECORD_ARGUMENTS_OFFSET = 8,
    RECORD_DEPTHS_OFFSET = 16,
};

static const uint32_t magic_1_18 = 0xfffffff0, magic_1_20 = 0xfffffff1;

static struct cursor from_offset(struct cursor bytes, uint64_t offset)
{
    cursor_take(&bytes, offset);
    return bytes;
}

struct header {
    uint32_t magic, sizes;
    uint64_t function_count, file_count, text_start, names, units, files, values, functions;
};

static bool begins_table(struct cursor bytes)
{
    uint32_t magic = cursor_u32(&bytes);
    return (magic == magic_1_18 || magic == magic_1_20) && cursor_u32(&bytes) == SIZES &&
           bytes.left >= sizeof(struct header);
}

/* A C linker merges the table into the relocated constants. */
static struct cursor find_table(Elf *elf, uint64_t *address)
{
    static const char *const homes[] = {".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"};
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++) {
        GElf_Shdr section;
        Elf_Scn *home = section_named(elf, homes[i], &section);
        if (!home || section.sh_size > (uint64_t)SECTIONS_MAX_TABLE_GIB << 30)
            continue;
        struct cursor bytes = section_bytes(home);
        for (*address = section.sh_addr; !bytes.failed; *address += sizeof(uint64_t), cursor_u64(&bytes)) {
            if (begins_table(bytes))
                return bytes;
        }
    }
    return cursor_over(NULL, 0);
}

static bool take_if_there(const struct relocation *relocation, void *user)
{
    struct relocation *sought = user;
    if (relocation->address == sought->address)
        sought->value = relocation->value;
    return !sought->value;
}

/* Some linkers leave a pointer's value to its relocation alone. */
static uint64_t pointer_at(struct binary *binary, uint64_t address)
{
    struct relocation sought = {.address = address};
    binary_read(binary, address, &sought.value, sizeof sought.value);
    if (!sought.value)
        relocations_walk(binary, take_if_there, &sought);
    return sought.value;
}

/* From Go 1.26 on, only the runtime's description of the module has it. */
static uint64_t find_text_start(struct binary *binary, uint64_t table)
{
    GElf_Shdr module;
    uint64_t start = pointer_at(binary, table + offsetof(struct header, text_start));
    if (start || !section_named(binary_elf(binary), ".go.module", &module) ||
        pointer_at(binary, module.sh_addr) != table)
        return start;
    return pointer_at(binary, module.sh_addr + MODULE_TEXT_OFFSET);
}

struct table {
    struct cursor bytes;
    struct header header;
};

static void *load_table(struct binary *binary)
{
    uint64_t address;
    struct table table = {.bytes =
                              binary_is_go(binary) ? find_table(binary_elf(binary), &address) : cursor_over(NULL, 0)};
    if (!table.bytes.left)
        return NULL;
    memcpy(&table.header, table.bytes.at, sizeof table.header);
    table.header.text_start = find_text_start(binary, address);
    return table.header.text_start ? g_memdup2(&table, sizeof table) : NULL;
}

static const struct table *table_of(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, load_table, g_free);
}

/* A field of the record of the function that begins at `entry`. */
static bool read_field(const struct table *table, uint64_t entry, size_t offset, uint32_t *field)
{
    if (!table)
        return false;
    struct cursor records = from_offset(table->bytes, table->header.functions);
    for (uint64_t low = 0, high = MIN(table->header.function_count, records.left); low < high;) {
        uint64_t middle = low + (high - low) / 2;
        struct cursor pair = from_offset(records, middle * 2 * sizeof(uint32_t));
        uint64_t start = table->header.text_start + cursor_u32(&pair);
        if (start == entry) {
            struct cursor record = from_offset(records, (uint64_t)cursor_u32(&pair) + offset);
            *field = cursor_u32(&record);
            return !pair.failed && !record.failed;
        }
        if (start < entry)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

bool go_function_argument_room(struct binary *binary, uint64_t entry, uint32_t *bytes)
{
    return read_field(table_of(binary), entry, RECORD_ARGUMENTS_OFFSET, bytes);
}

/* The table has pairs: a change of the depth, with its sign in the lowest bit, and for how many bytes that holds. */
bool go_function_stack_depth(struct binary *binary, uint64_t entry, uint64_t pc, int32_t *depth)
{
    const struct table *table = table_of(binary);
    uint32_t offset, value = UINT32_MAX;
    if (!read_field(table, entry, RECORD_DEPTHS_OFFSET, &offset) || !offset)
        return false;
    struct cursor pairs = from_offset(from_offset(table->bytes, table->header.values), offset);
    for (uint64_t end = entry; end <= pc; end += cursor_uleb(&pairs)) {
        uint32_t change = cursor_uleb(&pairs);
        if (pairs.failed || !change)
            return false;
        value += -(change & 1) ^ change >> 1;
    }
    *depth = (int32_t)value;
    return !pairs.failed && *depth >= 0 && *depth < INT32_MAX / 2;
}

void go_functions_walk(struct binary *binary, elf_symbol_visitor *visit, void *user)
{
    if (!table_of(binary))
        return;
    struct cursor table = table_of(binary)->bytes;
    struct header header = table_of(binary)->header;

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
