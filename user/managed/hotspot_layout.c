/* Finds HotSpot's fields by name, in gHotSpotVMStructs and gHotSpotVMTypes. */
#include <string.h>

#include "base/cached_memory.h"
#include "managed/hotspot_vm.h"

enum {
    MAX_ENTRIES = 8192,
    LONGEST_NAME = 96,
    FIRST_TO_SKIP_ZERO = 20,
    NEWEST_VERSION = 25,
};

static const struct {
    const char *spellings;
    bool is_needed;
} wanted[] = {
#define FIELD(name, spellings, is_needed) [name] = {" " spellings " ", is_needed},
#include "managed/hotspot_fields.def"
#undef FIELD
};

void hotspot_read_text(const struct memory *memory, uint64_t address, char *text, size_t size)
{
    text[address ? memory->read(memory, address, text, size - 1) : 0] = '\0';
}

uint64_t hotspot_read(const struct hotspot_layout *layout, const struct memory *memory, enum hotspot_field field,
                      uint64_t object)
{
    const struct field_place *place = &layout->fields[field];
    uint64_t word = 0;
    if (!place->size || !memory_read(memory, object + place->offset, &word, place->size))
        return 0;
    unsigned unused_bits = 64 - 8 * place->size;
    return place->is_signed ? (uint64_t)((int64_t)(word << unused_bits) >> unused_bits) : word;
}

static struct field_place place_of(uint64_t offset, const char *type)
{
    static const struct {
        const char *names;
        uint8_t size;
        bool is_signed;
    } integers[] = {{" int int32_t jint ", 4, true},
                    {" u4 uint uint32_t ", 4, false},
                    {" short int16_t ", 2, true},
                    {" u2 uint16_t ", 2, false}};
    g_autofree char *word = g_strdup_printf(" %s ", g_str_equal(type, "unsigned short") ? "u2" : type);
    for (size_t i = 0; i < G_N_ELEMENTS(integers); i++) {
        if (*type && strstr(integers[i].names, word))
            return (struct field_place){offset, integers[i].size, integers[i].is_signed};
    }
    return (struct field_place){offset, sizeof(uint64_t), false};
}

struct tables {
    const struct memory *memory;
    hotspot_symbol_finder *find;
    void *user;
};

static uint64_t exported(const struct tables *tables, const char *name)
{
    return memory_word(tables->memory, tables->find(tables->user, name));
}

static void read_fields(const struct tables *tables, struct hotspot_layout *layout)
{
    const struct memory *memory = tables->memory;
    const uint64_t columns[] = {exported(tables, "gHotSpotVMStructEntryTypeNameOffset"),
                                exported(tables, "gHotSpotVMStructEntryFieldNameOffset"),
                                exported(tables, "gHotSpotVMStructEntryTypeStringOffset")};
    uint64_t entry = exported(tables, "gHotSpotVMStructs"),
             stride = exported(tables, "gHotSpotVMStructEntryArrayStride");
    uint64_t offset = exported(tables, "gHotSpotVMStructEntryOffsetOffset"),
             address = exported(tables, "gHotSpotVMStructEntryAddressOffset");
    for (int count = 0; count < MAX_ENTRIES && memory_word(memory, entry + columns[0]); count++, entry += stride) {
        char texts[G_N_ELEMENTS(columns)][LONGEST_NAME], name[2 * LONGEST_NAME + 4];
        for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
            hotspot_read_text(memory, memory_word(memory, entry + columns[i]), texts[i], LONGEST_NAME);
        g_snprintf(name, sizeof name, " %s::%s ", texts[0], texts[1]);
        for (size_t i = 0; i < HOTSPOT_FIELD_COUNT; i++) {
            if (strstr(wanted[i].spellings, name))
                layout->fields[i] =
                    place_of(memory_word(memory, entry + address) ?: memory_word(memory, entry + offset), texts[2]);
        }
    }
}

static bool read_sizes(const struct tables *tables, struct hotspot_layout *layout)
{
    const struct {
        const char *name;
        uint64_t *size;
    } types[] = {{"HeapBlock", &layout->heap_block_size},
                 {"nmethod", &layout->nmethod_size},
                 {"ConstMethod", &layout->const_method_size},
                 {"ConstantPool", &layout->constant_pool_size},
                 {"PcDesc", &layout->pc_desc_size}};
    const struct memory *memory = tables->memory;
    uint64_t entry = exported(tables, "gHotSpotVMTypes"), stride = exported(tables, "gHotSpotVMTypeEntryArrayStride");
    uint64_t column = exported(tables, "gHotSpotVMTypeEntryTypeNameOffset"),
             size = exported(tables, "gHotSpotVMTypeEntrySizeOffset");
    for (int count = 0; count < MAX_ENTRIES && memory_word(memory, entry + column); count++, entry += stride) {
        char name[LONGEST_NAME];
        hotspot_read_text(memory, memory_word(memory, entry + column), name, sizeof name);
        for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
            *types[i].size = g_str_equal(types[i].name, name) ? memory_word(memory, entry + size) : *types[i].size;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if (*types[i].size - 1 >= CPU_PAGE_SIZE)
            return false;
    }
    return true;
}

bool hotspot_layout_read(struct hotspot_layout *layout, const struct memory *memory, hotspot_symbol_finder *find,
                         void *user, GError **error)
{
    auto_cached_memory cached = cached_memory_of(memory);
    struct tables tables = {&cached.memory, find, user};
    *layout = (struct hotspot_layout){0};
    read_fields(&tables, layout);
    int64_t version = (int64_t)hotspot_read(layout, memory, VM_MAJOR_VERSION, 0);
    if (!version && !hotspot_read(layout, memory, INTERPRETER_CODE, 0))
        return fail(error, STATUS_UNAVAILABLE, "the JVM has not started yet");
    layout->is_8 = layout->fields[CACHE_HEAP].size;
    layout->skips_zero = !layout->is_8 && version >= FIRST_TO_SKIP_ZERO;
    /* Up to 8, the VM had numbers of its own, and 25 was that of 8. */
    bool is_known = read_sizes(&tables, layout) && (layout->is_8 ? version == 25 : version <= NEWEST_VERSION);
    for (size_t i = 0; i < HOTSPOT_FIELD_COUNT; i++)
        is_known &= layout->fields[i].size || !wanted[i].is_needed;
    if (!version)
        return fail(error, STATUS_UNIMPLEMENTED, "this JVM does not tell its version, and snag reads Java 8 to %d",
                    NEWEST_VERSION);
    return is_known || fail(error, STATUS_UNIMPLEMENTED, "this JVM is HotSpot %d, and snag reads that of Java 8 to %d",
                            (int)version, NEWEST_VERSION);
}
