#include "symbols/split_files.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "symbols/sections.h"

/* Without a line table of its own, libdw takes a unit's files from the binary's, which is what they count in. */
enum part {
    PART_INFO,
    PART_TYPES,
    PART_ABBREVIATIONS,
    PART_OLD_LOCATIONS,
    PART_LOCATIONS,
    PART_RANGES,
    PART_STRING_OFFSETS,
    PART_STRINGS,
    PART_COUNT,
};

enum {
    MAX_COLUMNS = 8,
    MAX_PART_BYTES = 1 << 30,
    OFFSETS_HEADER_BYTES = 8, /* from DWARF 5 on */
};

static const struct {
    const char *name;
    uint32_t gnu_column, column; /* its id in a package's index, before DWARF 5 and from it on; 0 for none */
} parts[PART_COUNT] = {
    [PART_INFO] = {".debug_info.dwo", 1, 1},
    [PART_TYPES] = {".debug_types.dwo", 0, 0},
    [PART_ABBREVIATIONS] = {".debug_abbrev.dwo", 3, 3},
    [PART_OLD_LOCATIONS] = {".debug_loc.dwo", 5, 0},
    [PART_LOCATIONS] = {".debug_loclists.dwo", 0, 5},
    [PART_RANGES] = {".debug_rnglists.dwo", 0, 8},
    [PART_STRING_OFFSETS] = {".debug_str_offsets.dwo", 6, 6},
    [PART_STRINGS] = {".debug_str.dwo", 0, 0},
};

struct unit {
    GByteArray *parts[PART_COUNT];
};

static void unit_deinit(struct unit *unit)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        g_byte_array_unref(unit->parts[i]);
}

static bool append(GByteArray *part, const void *bytes, size_t size)
{
    bool fits = size <= MAX_PART_BYTES - part->len;
    if (fits)
        g_byte_array_append(part, bytes, size);
    return fits;
}

/* gcc gives each type unit a section of its own. */
static bool copy_whole(Elf *file, struct unit *unit)
{
    GElf_Shdr header;
    for (size_t i = 0; i < PART_COUNT; i++) {
        for (Elf_Scn *section = NULL; (section = section_named_after(file, section, parts[i].name, &header));) {
            struct cursor bytes = section_bytes(section);
            if (!append(unit->parts[i], bytes.at, bytes.left))
                return false;
        }
    }
    return true;
}

static struct cursor from_offset(struct cursor bytes, uint64_t offset)
{
    cursor_take(&bytes, offset);
    return bytes;
}

/* All the units of a package share its strings, so only this one's are taken. */
static bool copy_used_strings(struct cursor strings, size_t header_bytes, struct unit *unit)
{
    GByteArray *offsets = unit->parts[PART_STRING_OFFSETS], *kept = unit->parts[PART_STRINGS];
    for (size_t at = header_bytes; at + sizeof(uint32_t) <= offsets->len; at += sizeof(uint32_t)) {
        uint32_t offset;
        memcpy(&offset, offsets->data + at, sizeof offset);
        struct cursor rest = from_offset(strings, offset);
        const char *text = cursor_string(&rest);
        memcpy(offsets->data + at, &kept->len, sizeof offset);
        if (!text || !append(kept, text, strlen(text) + 1))
            return false;
    }
    return true;
}

/* Its row, counted from 1; or 0. */
static uint32_t find_row(struct cursor ids, struct cursor rows, uint32_t slot_count, uint64_t unit_id)
{
    uint64_t mask = slot_count - 1, slot = unit_id & mask, step = (unit_id >> 32 & mask) | 1;
    for (uint32_t tries = 0; tries < slot_count; tries++, slot = (slot + step) & mask) {
        struct cursor id = from_offset(ids, slot * sizeof(uint64_t)), row = from_offset(rows, slot * sizeof(uint32_t));
        uint32_t number = cursor_u32(&row);
        if (!number || cursor_u64(&id) == unit_id)
            return number;
    }
    return 0;
}

static bool copy_from_package(Elf *file, struct cursor index, uint64_t unit_id, struct unit *unit)
{
    bool is_gnu = (uint16_t)cursor_u32(&index) < 5;
    uint64_t column_count = cursor_u32(&index), row_count = cursor_u32(&index), slot_count = cursor_u32(&index);
    struct cursor ids = cursor_slice(&index, slot_count * sizeof(uint64_t));
    struct cursor rows = cursor_slice(&index, slot_count * sizeof(uint32_t));
    uint64_t row = index.failed ? 0 : find_row(ids, rows, slot_count, unit_id);
    if (!row || row > row_count || column_count > MAX_COLUMNS)
        return false;
    uint64_t row_bytes = column_count * sizeof(uint32_t);
    struct cursor offsets = from_offset(index, row * row_bytes);
    struct cursor sizes = from_offset(index, (row_count + row) * row_bytes);
    for (uint64_t i = 0; i < column_count; i++) {
        uint32_t column = cursor_u32(&index), offset = cursor_u32(&offsets), size = cursor_u32(&sizes);
        for (size_t k = 0; column && k < PART_COUNT; k++) {
            if (column != (is_gnu ? parts[k].gnu_column : parts[k].column))
                continue;
            struct cursor rest = from_offset(section_bytes_named(file, parts[k].name), offset);
            const void *bytes = cursor_take(&rest, size);
            if (size && (!bytes || !append(unit->parts[k], bytes, size)))
                return false;
        }
    }
    return copy_used_strings(section_bytes_named(file, parts[PART_STRINGS].name), is_gnu ? 0 : OFFSETS_HEADER_BYTES,
                             unit);
}

static Elf_Data *add_section(Elf *elf, GByteArray *names, const char *name, Elf64_Word type)
{
    Elf_Scn *section = elf_newscn(elf);
    *elf64_getshdr(section) = (Elf64_Shdr){.sh_name = names->len, .sh_type = type};
    append(names, name, strlen(name) + 1);
    return elf_newdata(section);
}

static void fill_section(Elf_Data *data, const GByteArray *bytes)
{
    *data = (Elf_Data){bytes->data, ELF_T_BYTE, EV_CURRENT, bytes->len, .d_align = 1};
}

static bool write_unit(int fd, const struct unit *unit)
{
    Elf *elf = elf_begin(fd, ELF_C_WRITE, NULL);
    Elf64_Ehdr *header = elf64_newehdr(elf);
    if (!header) {
        elf_end(elf);
        return false;
    }
    g_autoptr(GByteArray) names = g_byte_array_new();
    append(names, "", 1);
    header->e_ident[EI_DATA] = ELFDATA2LSB;
    header->e_type = ET_REL;
    header->e_shstrndx = 1;
    Elf_Data *name_table = add_section(elf, names, ".shstrtab", SHT_STRTAB);
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (unit->parts[i]->len)
            fill_section(add_section(elf, names, parts[i].name, SHT_PROGBITS), unit->parts[i]);
    }
    fill_section(name_table, names);
    bool is_written = elf_update(elf, ELF_C_WRITE) > 0;
    elf_end(elf);
    return is_written;
}

static bool has_unit(int fd, uint64_t wanted)
{
    Dwarf *dwarf = dwarf_begin(fd, DWARF_C_READ);
    bool is_there = false;
    uint8_t type;
    for (Dwarf_CU *unit = NULL; dwarf && !is_there && !dwarf_get_units(dwarf, unit, &unit, NULL, &type, NULL, NULL);) {
        uint64_t id;
        is_there = type == DW_UT_split_compile && !dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL) &&
                   id == wanted;
    }
    dwarf_end(dwarf);
    return is_there;
}

int split_file_extract(Elf *file, uint64_t unit_id)
{
    __attribute__((cleanup(unit_deinit))) struct unit unit;
    for (size_t i = 0; i < PART_COUNT; i++)
        unit.parts[i] = g_byte_array_new();
    struct cursor index = section_bytes_named(file, ".debug_cu_index");
    bool is_copied = index.left ? copy_from_package(file, index, unit_id, &unit) : copy_whole(file, &unit);
    /* libdw takes for granted that the last string ends. */
    if (!is_copied || !append(unit.parts[PART_STRINGS], "", 1))
        return -1;
    auto_fd fd = memfd_create("unit.dwo", MFD_CLOEXEC);
    return fd >= 0 && write_unit(fd, &unit) && has_unit(fd, unit_id) ? g_steal_fd(&fd) : -1;
}
