#include "symbols/zstd_sections.h"

#include <gelf.h>
#include <zstd.h>

enum {
    COMPRESSION_ZSTD = 2
};

static void unpack(Elf_Scn *section, GPtrArray *buffers)
{
    GElf_Chdr packed;
    GElf_Shdr header;
    if (!gelf_getchdr(section, &packed) || packed.ch_type != COMPRESSION_ZSTD || !gelf_getshdr(section, &header))
        return;
    Elf_Data *data = elf_getdata(section, NULL);
    g_autofree void *bytes = g_try_malloc(packed.ch_size);
    if (!bytes || ZSTD_decompress(bytes, packed.ch_size, (char *)data->d_buf + sizeof(Elf64_Chdr),
                                  data->d_size - sizeof(Elf64_Chdr)) != packed.ch_size)
        return;
    header.sh_flags &= ~(uint64_t)SHF_COMPRESSED;
    header.sh_size = packed.ch_size;
    if (!gelf_update_shdr(section, &header))
        return;
    data->d_buf = bytes;
    data->d_size = packed.ch_size;
    data->d_type = ELF_T_BYTE;
    g_ptr_array_add(buffers, g_steal_pointer(&bytes));
}

void zstd_sections_unpack(Elf *elf, GPtrArray *buffers)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        unpack(section, buffers);
}
