#include "symbols/sections.h"

#include <elfutils/libdwelf.h>
#include <glib.h>

enum {
    MAX_BUILD_ID_BYTES = 64
};

Elf_Scn *section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) != 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            g_strcmp0(elf_strptr(elf, names, header->sh_name), name) == 0)
            return section;
    return NULL;
}

bool has_debug_section(Elf *elf, const char *suffix)
{
    g_autofree char *plain = g_strconcat(".debug_", suffix, NULL);
    g_autofree char *compressed = g_strconcat(".zdebug_", suffix, NULL);
    GElf_Shdr header;
    return section_named(elf, plain, &header) || section_named(elf, compressed, &header);
}

struct cursor section_bytes(Elf_Scn *section)
{
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header) || ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
        return cursor_over(NULL, 0);
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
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
