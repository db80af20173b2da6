#include "output/perf_symbols.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "output/append.h"
#include "output/path.h"

#define FOLDER_ENDING ".snag-symbols"
#define KERNEL_SPACE UINT64_C(0xffff800000000000)
/* From here on, a module's offsets are handed out to functions that have no address of their own. */
#define SPARE_OFFSETS (PERF_MODULE_SIZE / 2)

enum {
    LONGEST_FILE_NAME = 200,
    FILE_MODE = 0600,
};

enum {
    SECTION_TEXT = 1,
    SECTION_SYMBOLS,
    SECTION_NAMES,
    SECTION_COUNT,
};

struct perf_symbols {
    char *folder;
    GHashTable *modules; /* by file name */
    GStringChunk *names;
};

static void module_free(void *data)
{
    struct perf_module *module = data;
    g_free(module->path);
    g_hash_table_unref(module->names_by_offset);
    g_hash_table_unref(module->offsets_by_name);
    g_free(module);
}

struct perf_symbols *perf_symbols_create(const char *data_path)
{
    g_autofree char *current = g_get_current_dir();
    g_autofree char *path = *data_path == '/' ? g_strdup(data_path) : g_build_filename(current, data_path, NULL);
    struct perf_symbols *symbols = g_new(struct perf_symbols, 1);
    *symbols = (struct perf_symbols){
        /* perf takes whatever begins with /tmp/perf- for a text file. */
        .folder = g_strconcat(g_str_has_prefix(path, "/tmp/perf-") ? "/." : "", path, FOLDER_ENDING, NULL),
        .modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, module_free),
        .names = g_string_chunk_new(4096),
    };
    return symbols;
}

void perf_symbols_destroy(struct perf_symbols *symbols)
{
    g_free(symbols->folder);
    g_hash_table_unref(symbols->modules);
    g_string_chunk_free(symbols->names);
    g_free(symbols);
}

/* perf reads a kernel file from where it is told only if that is a module, and shows NAME.ko as [NAME]. */
static char *file_name_of(const struct frame *frame)
{
    if (frame->kind == FRAME_JIT)
        return g_strdup("jit");
    g_autoptr(GString) name = g_string_new(NULL);
    for (const char *at = frame->module->name; *at && name->len < LONGEST_FILE_NAME; at++) {
        bool is_plain = g_ascii_isalnum(*at) || strchr("+-_", *at) || (*at == '.' && name->len);
        if (!strchr("[]", *at))
            g_string_append_c(name, is_plain ? *at : '_');
    }
    bool is_kernel = frame->kind == FRAME_KERNEL;
    const char *ending = is_kernel ? ".ko" : g_str_has_suffix(name->str, ".ko") ? "_" : "";
    return g_strconcat(name->len ? name->str : "unknown", ending, NULL);
}

static struct perf_module *module_of(struct perf_symbols *symbols, const struct frame *frame)
{
    g_autofree char *name = file_name_of(frame);
    struct perf_module *module = g_hash_table_lookup(symbols->modules, name);
    if (module)
        return module;
    bool is_kernel = frame->kind == FRAME_KERNEL;
    module = g_new(struct perf_module, 1);
    *module = (struct perf_module){
        .path = g_strconcat(symbols->folder, "/", name, NULL),
        .start = (is_kernel ? KERNEL_SPACE : 0) + (g_hash_table_size(symbols->modules) + 1) * PERF_MODULE_SIZE,
        .is_kernel = is_kernel,
        .names_by_offset = g_hash_table_new(NULL, NULL),
        .offsets_by_name = g_hash_table_new(NULL, NULL),
        .next_spare_offset = SPARE_OFFSETS,
    };
    g_hash_table_insert(symbols->modules, g_steal_pointer(&name), module);
    return module;
}

struct perf_place perf_symbols_place(struct perf_symbols *symbols, const struct frame *frame)
{
    struct perf_module *module = module_of(symbols, frame);
    char *name = g_string_chunk_insert_const(symbols->names, *frame->function ? frame->function : "[unknown]");
    uint64_t known = GPOINTER_TO_SIZE(g_hash_table_lookup(module->offsets_by_name, name));
    uint64_t offset = frame->module_address;
    const char *occupant = g_hash_table_lookup(module->names_by_offset, GSIZE_TO_POINTER(offset));
    bool can_keep_address = frame->kind == FRAME_NATIVE && !frame->inlined && offset && offset < SPARE_OFFSETS &&
                            known < SPARE_OFFSETS && (!occupant || occupant == name);
    if (!can_keep_address)
        offset = known ? known : module->next_spare_offset++;
    g_hash_table_insert(module->names_by_offset, GSIZE_TO_POINTER(offset), name);
    g_hash_table_insert(module->offsets_by_name, name, GSIZE_TO_POINTER(offset));
    return (struct perf_place){module, module->start + offset};
}

static int compare_offsets(const void *left, const void *right)
{
    return (left > right) - (left < right);
}

/* Each run of offsets that have the same name is one symbol. */
static void append_symbols(const struct perf_module *module, GString *table, GString *names)
{
    g_autoptr(GList) offsets = g_list_sort(g_hash_table_get_keys(module->names_by_offset), compare_offsets);
    append_bytes(table, &(Elf64_Sym){0}, sizeof(Elf64_Sym));
    for (const GList *first = offsets, *last; first; first = last->next) {
        const char *name = g_hash_table_lookup(module->names_by_offset, first->data);
        for (last = first; last->next && g_hash_table_lookup(module->names_by_offset, last->next->data) == name;)
            last = last->next;
        Elf64_Sym symbol = {
            .st_name = names->len,
            .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
            .st_shndx = SECTION_TEXT,
            .st_value = GPOINTER_TO_SIZE(first->data),
            .st_size = GPOINTER_TO_SIZE(last->data) - GPOINTER_TO_SIZE(first->data) + 1,
        };
        append_bytes(table, &symbol, sizeof symbol);
        text_append_printable(names, name, -1);
        g_string_append_c(names, '\0');
    }
}

static GString *elf_of(const struct perf_module *module)
{
    static const char section_names[] = "\0.text\0.symtab\0.strtab";
    g_autoptr(GString) table = g_string_new(NULL), names = g_string_new_len(section_names, sizeof section_names);
    append_symbols(module, table, names);
    struct {
        Elf64_Ehdr file;
        Elf64_Shdr sections[SECTION_COUNT];
    } headers = {
        .file = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_DYN,
                 .e_version = EV_CURRENT,
                 .e_shoff = sizeof(Elf64_Ehdr),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = SECTION_COUNT,
                 .e_shstrndx = SECTION_NAMES},
        .sections[SECTION_TEXT] = {.sh_name = sizeof "",
                                   .sh_type = SHT_NOBITS,
                                   .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                   .sh_size = PERF_MODULE_SIZE},
        .sections[SECTION_SYMBOLS] = {.sh_name = sizeof "\0.text",
                                      .sh_type = SHT_SYMTAB,
                                      .sh_offset = sizeof headers,
                                      .sh_size = table->len,
                                      .sh_link = SECTION_NAMES,
                                      .sh_info = 1,
                                      .sh_entsize = sizeof(Elf64_Sym)},
        .sections[SECTION_NAMES] = {.sh_name = sizeof "\0.text\0.symtab",
                                    .sh_type = SHT_STRTAB,
                                    .sh_offset = sizeof headers + table->len,
                                    .sh_size = names->len},
    };
    GString *elf = g_string_new_len((const char *)&headers, sizeof headers);
    append_bytes(elf, table->str, table->len);
    append_bytes(elf, names->str, names->len);
    return elf;
}

static bool write_module(const struct perf_module *module, int folder_fd, GError **error)
{
    g_autoptr(GString) elf = elf_of(module);
    auto_fd fd = output_path_create(folder_fd, module->path, FILE_MODE, error);
    if (fd < 0)
        return false;
    errno = ENOSPC; /* what a short write means */
    return write(fd, elf->str, elf->len) == (ssize_t)elf->len || fail_errno(error, "cannot write %s", module->path);
}

static void remove_folder(int folder_fd, const char *name)
{
    int fd = openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(fd, entry->d_name, 0);
    closedir(folder);
    unlinkat(folder_fd, name, AT_REMOVEDIR);
}

void perf_symbols_remove(int folder_fd, const char *data_path)
{
    g_autofree char *name = g_strconcat(output_path_name(data_path), FOLDER_ENDING, NULL);
    remove_folder(folder_fd, name);
}

bool perf_symbols_write(const struct perf_symbols *symbols, int folder_fd, GError **error)
{
    const char *name = output_path_name(symbols->folder);
    remove_folder(folder_fd, name);
    auto_fd fd = output_path_create_folder(folder_fd, name);
    if (fd < 0)
        return fail_errno(error, "cannot create %s", symbols->folder);
    GHashTableIter modules;
    g_hash_table_iter_init(&modules, symbols->modules);
    for (void *module; g_hash_table_iter_next(&modules, NULL, &module);) {
        if (!write_module(module, fd, error))
            return false;
    }
    return true;
}
