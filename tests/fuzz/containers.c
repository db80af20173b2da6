/* Any bytes as a zip file, and as a .dwo or .dwp file. */
#include <sys/mman.h>

#include "base/cleanup.h"
#include "symbols/archive.h"
#include "symbols/mapped_elf.h"
#include "symbols/sections.h"
#include "symbols/split_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The first unit id in a package's index. An id that is not there would end the extraction at once. */
static uint64_t some_unit(Elf *elf)
{
    struct cursor index = section_bytes_named(elf, ".debug_cu_index");
    uint64_t id = 0;
    for (cursor_take(&index, 4 * sizeof(uint32_t)); !id && !index.failed;)
        id = cursor_u64(&index);
    return id;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd fd = memfd_create("input", 0);
    g_assert(write(fd, data, size) == (ssize_t)size);
    struct archive_member member;
    if (archive_find_member(fd, size / 2, &member))
        g_assert(size / 2 - member.start < member.size && strlen(member.name) < sizeof member.name);
    elf_version(EV_CURRENT);
    struct mapped_elf *file = mapped_elf_open(fd);
    auto_fd unit G_GNUC_UNUSED =
        file && sections_fit_unpacked(file->elf) ? split_file_extract(file->elf, some_unit(file->elf)) : -1;
    mapped_elf_close(file);
    return 0;
}
