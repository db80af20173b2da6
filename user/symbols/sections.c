#include "symbols/sections.h"

#include <elfutils/libdwelf.h>
#include <glib.h>

enum {
    MAX_BUILD_ID_BYTES = 64
};

Elf_Scn *section_named_after(Elf *elf, Elf_Scn *section, const char *name, GElf_Shdr *header)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) != 0)
        return NULL;
    while ((section = elf_nextscn(elf, section)))
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            g_strcmp0(elf_strptr(elf, names, header->sh_name), name) == 0)
            return section;
    return NULL;
}

Elf_Scn *section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
    return section_named_after(elf, NULL, name, header);
}

bool has_debug_section(Elf *elf, const char *suffix)
{
    g_autofree char *plain = g_strconcat(".debug_", suffix, NULL);
    g_autofree char *compressed = g_strconcat(".zdebug_", suffix, NULL);
    GElf_Shdr header;
    return section_named(elf, plain, &header) || section_named(elf, compressed, &header);
}

static bool fits(uint64_t unpacked_size)
{
    return unpacked_size <= (uint64_t)SECTIONS_MAX_UNPACKED_GIB << 30;
}

bool sections_fit_unpacked(Elf *elf)
{
    uint64_t total = 0;
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        GElf_Chdr packed = {0};
        if (!gelf_getchdr(section, &packed) && gelf_getshdr(section, &header) &&
            g_str_has_prefix(elf_strptr(elf, names, header.sh_name) ?: "", ".z")) {
            ssize_t size = dwelf_scn_gnu_compressed_size(section);
            packed.ch_size = MAX(size, 0);
        }
        total += packed.ch_size;
        if (!fits(packed.ch_size) || !fits(total))
            return false;
    }
    return true;
}

const char *sections_oversized_table(Elf *elf, uint64_t file_size)
{
    static const char *const also_read[] = {
        ".eh_frame", ".eh_frame_hdr", ".gnu_debugdata", ".gnu_debuglink", ".gopclntab", ".data.rel.ro.gopclntab", NULL};
    const uint64_t limit = (uint64_t)SECTIONS_MAX_TABLE_GIB << 30;
    size_t names = 0;
    GElf_Shdr header;
    if (file_size <= limit)
        return NULL;
    elf_getshdrstrndx(elf, &names);
    if (gelf_getshdr(elf_getscn(elf, names), &header) && header.sh_size > limit)
        return ".shstrtab";
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_size <= limit || header.sh_type == SHT_NOBITS)
            continue;
        const char *name = elf_strptr(elf, names, header.sh_name) ?: "";
        if (header.sh_type != SHT_PROGBITS || g_strv_contains(also_read, name))
            return name;
    }
    return NULL;
}

struct cursor section_bytes(Elf_Scn *section)
{
    GElf_Chdr packed;
    if (gelf_getchdr(section, &packed) && (!fits(packed.ch_size) || elf_compress(section, 0, 0) < 0))
        return cursor_over(NULL, 0);
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

struct cursor section_bytes_named(Elf *elf, const char *name)
{
    GElf_Shdr header;
    return section_bytes(section_named(elf, name, &header));
}

char *build_id_text(const uint8_t *bytes, size_t size)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < size && size <= MAX_BUILD_ID_BYTES; i++)
        g_string_append_printf(text, "%02x", bytes[i]);
    return g_string_free(text, false);
}

char *build_id_of(Elf *elf)
{
    const void *bytes = NULL;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    return build_id_text(bytes, MAX(size, 0));
}
