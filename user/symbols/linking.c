#include "symbols/linking.h"

#include <elf.h>
#include <glib.h>
#include <unistd.h>

#include "arch/machine.h"
#include "base/cursor.h"

/* libelf hands out copies of whatever is misaligned, so the image is changed without it. */
struct object {
    uint8_t *image;
    size_t size;
    Elf64_Ehdr header;
    Elf64_Shdr *sections; /* a copy */
};

static struct cursor bytes_at(const struct object *object, uint64_t offset, uint64_t size)
{
    struct cursor whole = cursor_over(object->image, object->size);
    cursor_take(&whole, offset);
    return cursor_slice(&whole, size);
}

static struct cursor contents(const struct object *object, size_t index)
{
    if (index >= object->header.e_shnum || object->sections[index].sh_type == SHT_NOBITS)
        return cursor_over(NULL, 0);
    return bytes_at(object, object->sections[index].sh_offset, object->sections[index].sh_size);
}

static bool read_entry(struct cursor table, size_t index, void *entry, size_t size)
{
    if (index >= table.left / size)
        return false;
    memcpy(entry, table.at + index * size, size);
    return true;
}

/* `at` comes from a cursor over the image. */
static void overwrite(struct object *object, const uint8_t *at, const void *bytes, size_t size)
{
    memcpy(object->image + (at - object->image), bytes, size);
}

static const char *name_of(const struct object *object, size_t index)
{
    struct cursor names = contents(object, object->header.e_shstrndx);
    cursor_take(&names, object->sections[index].sh_name);
    return cursor_string(&names) ?: "";
}

/* An .eh_frame without an address goes on the page after the code: wasmtime assumes that, and 32-bit offsets reach. */
static void place_unwind_section(struct object *object)
{
    uint64_t code_end = 0, page_size = sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < object->header.e_shnum; i++)
        if (object->sections[i].sh_flags & SHF_EXECINSTR)
            code_end = MAX(code_end, object->sections[i].sh_addr + object->sections[i].sh_size);
    for (size_t i = 0; i < object->header.e_shnum; i++) {
        Elf64_Shdr *section = &object->sections[i];
        if (section->sh_addr || strcmp(name_of(object, i), ".eh_frame") != 0)
            continue;
        section->sh_addr = (code_end + page_size - 1) / page_size * page_size;
        memcpy(object->image + object->header.e_shoff + i * sizeof *section, section, sizeof *section);
    }
}

static void place_symbols(struct object *object, struct cursor table)
{
    Elf64_Sym symbol;
    for (size_t i = 0; read_entry(table, i, &symbol, sizeof symbol); i++) {
        if (symbol.st_shndx >= object->header.e_shnum)
            continue;
        const Elf64_Shdr *section = &object->sections[symbol.st_shndx];
        bool is_relative = object->header.e_type == ET_REL || symbol.st_value < section->sh_addr;
        if (!(section->sh_flags & SHF_ALLOC) || !is_relative)
            continue;
        symbol.st_value += section->sh_addr;
        overwrite(object, table.at + i * sizeof symbol, &symbol, sizeof symbol);
    }
}

static void relocate(struct object *object, size_t index)
{
    size_t target = object->sections[index].sh_info;
    if (target >= object->header.e_shnum || (object->sections[target].sh_flags & SHF_COMPRESSED))
        return;
    if (strcmp(name_of(object, target), ".eh_frame") != 0 && !g_str_has_prefix(name_of(object, target), ".debug_"))
        return;
    struct cursor table = contents(object, index), symbols = contents(object, object->sections[index].sh_link);
    Elf64_Rela relocation;
    for (size_t i = 0; read_entry(table, i, &relocation, sizeof relocation); i++) {
        struct relocation_kind kind = machine_relocation_kind(ELF64_R_TYPE(relocation.r_info));
        struct cursor bytes = contents(object, target);
        cursor_take(&bytes, relocation.r_offset);
        const uint8_t *field = cursor_take(&bytes, kind.size);
        Elf64_Sym symbol;
        if (!field || !read_entry(symbols, ELF64_R_SYM(relocation.r_info), &symbol, sizeof symbol))
            continue;
        uint64_t value = symbol.st_value + relocation.r_addend;
        if (kind.is_relative)
            value -= object->sections[target].sh_addr + relocation.r_offset;
        overwrite(object, field, &value, kind.size);
    }
}

void link_object(void *image, size_t size)
{
    struct object object = {.image = image, .size = size};
    if (!read_entry(cursor_over(image, size), 0, &object.header, sizeof object.header) ||
        object.header.e_ident[EI_CLASS] != ELFCLASS64)
        return;
    struct cursor table = bytes_at(&object, object.header.e_shoff, object.header.e_shnum * sizeof(Elf64_Shdr));
    if (!table.left)
        return;
    object.sections = g_memdup2(table.at, table.left);
    place_unwind_section(&object);
    for (size_t i = 0; i < object.header.e_shnum; i++)
        if (object.sections[i].sh_type == SHT_SYMTAB)
            place_symbols(&object, contents(&object, i));
    for (size_t i = 0; i < object.header.e_shnum; i++)
        if (object.sections[i].sh_type == SHT_RELA && object.header.e_type == ET_REL)
            relocate(&object, i);
    g_free(object.sections);
}
