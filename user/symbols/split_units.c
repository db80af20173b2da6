#include "symbols/split_units.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "symbols/binary_parts.h"
#include "symbols/debug_search.h"
#include "symbols/dies.h"
#include "symbols/sections.h"
#include "symbols/split_files.h"
#include "symbols/zstd_sections.h"

enum {
    FD_PATH_SIZE = 32
};

struct split_units {
    GHashTable *verdicts; /* a skeleton's Dwarf_CU -> whether libdw has its split part */
    struct mapped_elf *package;
    GPtrArray *unpacked; /* the bytes of the package's sections */
    uint64_t loaded_bytes;
    bool has_warned;
};

struct unit_search {
    struct split_units *units;
    uint64_t id;
    int fd;
};

static void *units_create(struct binary *binary G_GNUC_UNUSED)
{
    struct split_units *units = g_new0(struct split_units, 1);
    units->verdicts = g_hash_table_new(NULL, NULL);
    units->unpacked = g_ptr_array_new_with_free_func(g_free);
    return units;
}

static void units_destroy(void *pointer)
{
    struct split_units *units = pointer;
    g_hash_table_unref(units->verdicts);
    mapped_elf_close(units->package);
    g_ptr_array_unref(units->unpacked);
    g_free(units);
}

static bool try_file(void *user, int fd)
{
    struct unit_search *search = user;
    struct mapped_elf *file = mapped_elf_open(fd);
    g_autoptr(GPtrArray) unpacked = g_ptr_array_new_with_free_func(g_free);
    GElf_Shdr header;
    if (file && sections_fit_unpacked(file->elf)) {
        zstd_sections_unpack(file->elf, unpacked);
        search->fd = split_file_extract(file->elf, search->id);
    }
    if (file && search->fd >= 0 && !search->units->package && section_named(file->elf, ".debug_cu_index", &header)) {
        search->units->package = g_steal_pointer(&file);
        g_ptr_array_extend_and_steal(search->units->unpacked, g_steal_pointer(&unpacked));
    }
    mapped_elf_close(file);
    return search->fd >= 0;
}

/*
 * libdw cannot be given a file for a skeleton. It opens the path that the binary names, outside the target's root, and
 * be that a pipe. So for this one call, the binary's strings are replaced by some in which that name is a path of ours.
 */
static bool hand_to_libdw(Dwarf *dwarf, Dwarf_Die *skeleton, const char *name, int fd)
{
    static const char *const homes[] = {".debug_str", ".zdebug_str", ".debug_line_str"};
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++) {
        GElf_Shdr header;
        Elf_Data *strings = elf_getdata(section_named(dwarf_getelf(dwarf), homes[i], &header), NULL);
        if (!strings || (uintptr_t)name - (uintptr_t)strings->d_buf >= strings->d_size)
            continue;
        Elf_Data real = *strings;
        g_autofree char *stand_in = g_malloc0(real.d_size + FD_PATH_SIZE);
        snprintf(stand_in + (name - (char *)real.d_buf), FD_PATH_SIZE, "/proc/self/fd/%d", fd);
        strings->d_buf = stand_in;
        strings->d_size += FD_PATH_SIZE;
        Dwarf_Die split = {0};
        dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
        *strings = real;
        return split.addr;
    }
    return false;
}

static bool load_unit(struct binary *binary, struct split_units *units, Dwarf_Die *skeleton, uint64_t id)
{
    Dwarf_Attribute storage;
    const char *folder = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &storage));
    const char *name = dwarf_formstring(dwarf_attr(skeleton, DW_AT_dwo_name, &storage)
                                            ?: dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &storage));
    if (!name)
        return false;
    struct unit_search search = {units, id, units->package ? split_file_extract(units->package->elf, id) : -1};
    if (search.fd < 0)
        debug_search_split(binary, folder, name, try_file, &search);
    auto_fd fd = search.fd;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0) {
        log_warning_once(&units->has_warned,
                         "types and inlined functions are missing from %s: neither %s nor %s.dwp of this build was "
                         "found; give their folder with --debug-dir",
                         binary_path(binary), name, binary_name(binary));
        return false;
    }
    units->loaded_bytes += status.st_size;
    if (units->loaded_bytes <= (uint64_t)SECTIONS_MAX_UNPACKED_GIB << 30)
        return hand_to_libdw(dwarf_cu_getdwarf(skeleton->cu), skeleton, name, fd);
    log_warning_once(&units->has_warned, "the split DWARF of %s is larger than %d GiB, and the rest is left out",
                     binary_path(binary), SECTIONS_MAX_UNPACKED_GIB);
    return false;
}

Dwarf_Die split_unit_entries(struct binary *binary, Dwarf_Die *unit)
{
    static const char key;
    uint8_t type;
    uint64_t id;
    if (dwarf_cu_info(unit->cu, NULL, &type, NULL, NULL, &id, NULL, NULL) != 0 || type != DW_UT_skeleton)
        return *unit;
    struct split_units *units = binary_cached(binary, &key, units_create, units_destroy);
    if (!g_hash_table_contains(units->verdicts, unit->cu))
        g_hash_table_insert(units->verdicts, unit->cu, GINT_TO_POINTER(load_unit(binary, units, unit, id)));
    Dwarf_Die entries = *unit;
    if (g_hash_table_lookup(units->verdicts, unit->cu))
        dwarf_cu_info(unit->cu, NULL, NULL, NULL, &entries, NULL, NULL, NULL);
    return entries;
}
