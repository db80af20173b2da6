#include "symbols/debug_info.h"

#include <lzma.h>

#include "base/log.h"
#include "symbols/binary_parts.h"
#include "symbols/debug_search.h"
#include "symbols/sections.h"
#include "symbols/zstd_sections.h"

enum {
    MAX_MINI_MIB = 256,
    MAX_UNPOOLED_NAME = 3, /* gcc writes a name in place, not in .debug_str, where that is no longer than an offset */
};

struct debug_info {
    Elf *elf;
    struct mapped_elf *file, *shared;
    char *path;
    Dwarf *dwarf, *shared_dwarf;
    GPtrArray *unpacked; /* the bytes of sections */
    bool has_looked_for_shared;
    bool is_unusable;
};

static void *find_debug_info(struct binary *binary)
{
    struct debug_info *info = g_new0(struct debug_info, 1);
    if (!has_debug_section(binary->elf, "info") && !(binary->image && has_debug_section(binary->elf, "frame")))
        info->file = debug_search_separate(binary, &info->path);
    if (!info->file && (has_debug_section(binary->elf, "info") || has_debug_section(binary->elf, "frame"))) {
        info->path = g_strdup(binary->path);
        if (binary->image)
            info->elf = binary->elf;
        else
            info->file = mapped_elf_open(binary->fd);
    }
    if (info->file)
        info->elf = info->file->elf;
    info->unpacked = g_ptr_array_new_with_free_func(g_free);
    info->is_unusable = !info->elf;
    return info;
}

static void debug_info_destroy(void *pointer)
{
    struct debug_info *info = pointer;
    dwarf_end(info->dwarf);
    dwarf_end(info->shared_dwarf);
    mapped_elf_close(info->file);
    mapped_elf_close(info->shared);
    g_ptr_array_unref(info->unpacked);
    g_free(info->path);
    g_free(info);
}

static struct debug_info *debug_info_of(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, find_debug_info, debug_info_destroy);
}

static void give_up(struct debug_info *info, const char *reason)
{
    log_warning("cannot use the debug information in %s: %s", info->path, reason);
    info->is_unusable = true;
}

static bool has_changed(struct debug_info *info)
{
    if (!mapped_elf_has_changed(info->file) && !mapped_elf_has_changed(info->shared))
        return false;
    if (!info->is_unusable)
        give_up(info, "the file was overwritten or truncated while snag read it");
    return true;
}

Elf *debug_info_elf(struct binary *binary)
{
    struct debug_info *info = debug_info_of(binary);
    return has_changed(info) ? NULL : info->elf;
}

/* Without the dwz file, names and types are missing; and libdw would open whatever path the binary gives for it. */
static void find_shared(struct binary *binary, struct debug_info *info)
{
    info->has_looked_for_shared = true;
    GElf_Shdr header;
    Elf_Scn *section = section_named(info->elf, ".gnu_debugaltlink", &header);
    if (!section)
        return;
    struct cursor link = section_bytes(section);
    const char *name = cursor_string(&link);
    g_autofree char *build_id = build_id_text(link.at, link.left);
    info->shared = name ? debug_search_shared(binary, info->path, name, build_id) : NULL;
    if (!info->shared || section_named(info->shared->elf, ".gnu_debugaltlink", &header)) {
        g_autofree char *reason = g_strdup_printf("its dwz file %s is missing; install that too", name ?: "");
        give_up(info, reason);
    }
}

/* NULL unless all the files that the DWARF needs are there and whole. */
static struct debug_info *usable_debug_info(struct binary *binary)
{
    struct debug_info *info = debug_info_of(binary);
    if (info->is_unusable || has_changed(info))
        return NULL;
    if (!info->has_looked_for_shared)
        find_shared(binary, info);
    return info->is_unusable ? NULL : info;
}

/* libdw takes for granted that the last string of a section ends. */
static bool strings_end(Elf *elf)
{
    static const char *const names[] = {".debug_str", ".debug_line_str"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct cursor strings = section_bytes_named(elf, names[i]);
        if (strings.left && strings.at[strings.left - 1])
            return false;
    }
    return true;
}

static Dwarf *begin_dwarf(struct debug_info *info, Elf *elf)
{
    if (!sections_fit_unpacked(elf)) {
        g_autofree char *reason = g_strdup_printf(
            "it unpacks to more than %d GiB; use objcopy --decompress-debug-sections", SECTIONS_MAX_UNPACKED_GIB);
        give_up(info, reason);
        return NULL;
    }
    if (info->file)
        zstd_sections_unpack(elf, info->unpacked);
    if (!strings_end(elf)) {
        give_up(info, "its strings are damaged");
        return NULL;
    }
    Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
    /* What was compressed has been copied. */
    if (info->file)
        mapped_elf_let_go(info->file, info->file->bytes, info->file->size);
    if (!dwarf && has_debug_section(elf, "info"))
        give_up(info, "it is damaged, or compressed in a way that this libdw does not know");
    return dwarf;
}

Dwarf *binary_dwarf(struct binary *binary)
{
    struct debug_info *info = usable_debug_info(binary);
    if (!info)
        return NULL;
    if (info->dwarf)
        return info->dwarf;
    info->dwarf = begin_dwarf(info, info->elf);
    if (info->dwarf && info->shared) {
        info->shared_dwarf = begin_dwarf(info, info->shared->elf);
        dwarf_setalt(info->dwarf, info->shared_dwarf);
    }
    info->is_unusable |= !info->dwarf || (info->shared && !info->shared_dwarf);
    return info->is_unusable ? NULL : info->dwarf;
}

void debug_info_let_go(struct binary *binary, const void *bytes, size_t size)
{
    mapped_elf_let_go(debug_info_of(binary)->file, bytes, size);
}

static bool contains(struct cursor bytes, const char *text)
{
    return bytes.left && memmem(bytes.at, bytes.left, text, strlen(text));
}

bool debug_info_may_mention(struct binary *binary, const char *text)
{
    struct debug_info *info = usable_debug_info(binary);
    if (!info)
        return false;
    if (strlen(text) <= MAX_UNPOOLED_NAME || binary_is_go(binary))
        return true;
    struct cursor own = section_bytes_named(info->elf, ".debug_str");
    struct cursor shared = info->shared ? section_bytes_named(info->shared->elf, ".debug_str") : cursor_over(NULL, 0);
    bool is_split = contains(own, ".dwo");
    return is_split || (!own.left && !shared.left) || contains(own, text) || contains(shared, text);
}

struct mini {
    void *image;
    Elf *elf;
};

static void *unpack_mini(struct binary *binary)
{
    struct cursor packed = section_bytes_named(binary->elf, ".gnu_debugdata");
    if (!packed.left)
        return NULL;
    size_t limit = (size_t)MAX_MINI_MIB << 20;
    lzma_stream stream = {.next_in = packed.at, .avail_in = packed.left};
    g_autofree uint8_t *image = NULL;
    lzma_ret status = lzma_stream_decoder(&stream, limit, 0);
    for (size_t size = 1 << 16; status == LZMA_OK && size <= limit; size *= 2) {
        image = g_realloc(image, size);
        stream.next_out = image + stream.total_out;
        stream.avail_out = size - stream.total_out;
        status = lzma_code(&stream, LZMA_FINISH);
    }
    size_t size = stream.total_out;
    lzma_end(&stream);
    if (status != LZMA_STREAM_END || size < sizeof(Elf64_Ehdr)) {
        log_warning("ignoring the MiniDebugInfo of %s: it is damaged, or larger than %d MiB", binary->path,
                    MAX_MINI_MIB);
        return NULL;
    }
    struct mini *mini = g_new(struct mini, 1);
    mini->image = g_steal_pointer(&image);
    mini->elf = elf_memory(mini->image, size);
    return mini;
}

static void mini_destroy(void *pointer)
{
    struct mini *mini = pointer;
    elf_end(mini->elf);
    g_free(mini->image);
    g_free(mini);
}

Elf *debug_info_mini(struct binary *binary)
{
    static const char key;
    struct mini *mini = binary_cached(binary, &key, unpack_mini, mini_destroy);
    return mini ? mini->elf : NULL;
}
