#include "symbols/debug_search.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/patience.h"
#include "symbols/binary_parts.h"
#include "symbols/root.h"
#include "symbols/sections.h"

#define DEBUG_FOLDER "/usr/lib/debug"

struct search {
    const struct root *root;
    const char *build_id;
    GElf_Word checksum; /* decides where there is no build id */
    struct mapped_elf *found;
    char *path;
};

static GSList *given_folders;

void debug_search_add_folder(const char *folder)
{
    given_folders = g_slist_append(given_folders, (char *)folder);
}

/* Takes over `fd` and `path`. */
static void consider(struct search *search, int fd, char *path)
{
    struct mapped_elf *file = fd >= 0 ? mapped_elf_open(fd) : NULL;
    fd_clear(&fd);
    if (file) {
        g_autofree char *build_id = build_id_of(file->elf);
        bool belongs = *search->build_id ? strcmp(build_id, search->build_id) == 0
                                         : crc32_z(0, (const Bytef *)file->bytes, file->size) == search->checksum;
        /* A link may bear the binary's own name, and so lead back to the stripped file. */
        GElf_Shdr header;
        if (belongs && (has_debug_section(file->elf, "info") || has_debug_section(file->elf, "str") ||
                        section_named(file->elf, ".symtab", &header))) {
            search->found = g_steal_pointer(&file);
            search->path = g_steal_pointer(&path);
        } else if (!belongs) {
            log_warning("ignoring %s: it is the debug file of another build", path);
        }
    }
    mapped_elf_close(file);
    g_free(path);
}

/* Takes over `path`. */
static void try_path(struct search *search, char *path)
{
    if (!search->found && search->root)
        consider(search, root_open_file(search->root, path), g_strdup(path));
    if (!search->found)
        consider(search, root_open_file(NULL, path), g_strdup(path));
    g_free(path);
}

/* A folder that the user gives is under snag's own root. */
static void try_given_folders(struct search *search, const char *name)
{
    for (const GSList *link = given_folders; link && !search->found; link = link->next) {
        char *path = g_build_filename(link->data, name, NULL);
        consider(search, root_open_file(NULL, path), path);
    }
}

static void try_build_id(struct search *search)
{
    if (!*search->build_id)
        return;
    g_autofree char *name = g_strdup_printf(".build-id/%.2s/%s.debug", search->build_id, search->build_id + 2);
    try_given_folders(search, name);
    try_path(search, g_build_filename(DEBUG_FOLDER, name, NULL));
}

/* Beside the name in the link, a folder may have the unstripped binary, or a tree like that of /usr/lib/debug. */
static void try_names_in_given_folders(struct search *search, const struct binary *binary, const char *link)
{
    g_autofree char *with_suffix = g_strconcat(binary_name(binary), ".debug", NULL);
    g_autofree char *folder = g_path_get_dirname(binary->path);
    const char *const names[] = {link, g_strcmp0(link, with_suffix) ? with_suffix : NULL,
                                 g_strcmp0(link, binary_name(binary)) ? binary_name(binary) : NULL};
    for (size_t i = 0; (link || *search->build_id) && i < G_N_ELEMENTS(names); i++) {
        if (!names[i])
            continue;
        g_autofree char *in_tree = g_build_filename(folder, names[i], NULL);
        try_given_folders(search, names[i]);
        try_given_folders(search, in_tree);
    }
}

static struct {
    long bytes;
    uint64_t time_ns;
} download_progress;

/* The client calls this about once a second, and gives up if it returns true. */
static int is_download_abandoned(void *client G_GNUC_UNUSED, long bytes, long total G_GNUC_UNUSED)
{
    /* Until a server answers, the client counts its own turns in place of bytes. */
    if (bytes > download_progress.bytes + 1)
        download_progress.time_ns = clock_now_ns();
    download_progress.bytes = bytes;
    return patience_now() == PATIENCE_SHORT ||
           (patience_now() == PATIENCE_ENDING && patience_is_stuck(download_progress.time_ns));
}

/* The client is loaded only when asked for: it brings libcurl and some thirty libraries more into a root process. */
static void try_debuginfod(struct search *search)
{
    static void *client;
    static int (*find)(void *client, const char *build_id, int zero_for_text, char **path);
    static bool is_loaded;
    const char *servers = getenv("DEBUGINFOD_URLS");
    if (search->found || !*search->build_id || !servers || !*servers)
        return;
    if (!is_loaded) {
        is_loaded = true;
        void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
        void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;
        find = library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
        void (*watch)(void *, int (*)(void *, long, long)) =
            library ? dlsym(library, "debuginfod_set_progressfn") : NULL;
        client = begin && find && watch ? begin() : NULL;
        if (client)
            watch(client, is_download_abandoned);
        if (!client)
            log_warning("DEBUGINFOD_URLS is set, but its client cannot be loaded; install libdebuginfod1");
    }
    static bool has_given_up;
    if (!client || has_given_up)
        return;
    download_progress.bytes = 0;
    download_progress.time_ns = clock_now_ns();
    log_progress("asking debuginfod for %s", search->build_id);
    char *path = NULL;
    int fd = find(client, search->build_id, 0, &path);
    if (fd < 0 && is_download_abandoned(client, 0, 0))
        log_warning_once(&has_given_up, "the run has ended, so debuginfod is asked no more; names may be missing");
    consider(search, fd, path);
}

struct mapped_elf *debug_search_separate(struct binary *binary, char **path)
{
    struct search search = {.root = binary->root, .build_id = binary->build_id};
    try_build_id(&search);
    const char *link = binary->image ? NULL : dwelf_elf_gnu_debuglink(binary->elf, &search.checksum);
    try_names_in_given_folders(&search, binary, link);
    if (link) {
        g_autofree char *whole_path = g_canonicalize_filename(binary->path, NULL);
        g_autofree char *folder = g_path_get_dirname(whole_path);
        if (strcmp(link, binary_name(binary)) != 0)
            try_path(&search, g_build_filename(folder, link, NULL));
        try_path(&search, g_build_filename(folder, ".debug", link, NULL));
        try_path(&search, g_build_filename(DEBUG_FOLDER, folder, link, NULL));
    }
    try_debuginfod(&search);
    *path = search.path;
    return search.found;
}

struct mapped_elf *debug_search_shared(struct binary *binary, const char *referrer, const char *name,
                                       const char *build_id)
{
    if (!*build_id)
        return NULL;
    struct search search = {.root = binary->root, .build_id = build_id};
    g_autofree char *folder = g_path_get_dirname(referrer);
    try_path(&search, g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(folder, name, NULL));
    g_autofree char *last_part = g_path_get_basename(name);
    try_given_folders(&search, last_part);
    try_build_id(&search);
    try_debuginfod(&search);
    g_free(search.path);
    return search.found;
}

static bool lend(const struct root *root, const char *path, bool (*take)(void *user, int fd), void *user)
{
    auto_fd fd = root_open_file(root, path);
    return fd >= 0 && take(user, fd);
}

void debug_search_split(struct binary *binary, const char *folder, const char *name, bool (*take)(void *user, int fd),
                        void *user)
{
    g_autofree char *whole_path = g_canonicalize_filename(binary->path, NULL), *home = g_path_get_dirname(whole_path);
    g_autofree char *package = g_strconcat(binary_name(binary), ".dwp", NULL), *last_part = g_path_get_basename(name);
    const char *const names[] = {package, name, last_part};
    for (const GSList *link = given_folders; link; link = link->next) {
        for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
            g_autofree char *path = g_build_filename(link->data, names[i], NULL);
            if (lend(NULL, path, take, user))
                return;
        }
    }
    g_autofree char *built_in = g_canonicalize_filename(folder ?: ".", home);
    g_auto(GStrv) paths = g_new0(char *, 5);
    paths[0] = g_build_filename(home, package, NULL);
    paths[1] = g_canonicalize_filename(name, built_in);
    paths[2] = g_build_filename(home, last_part, NULL);
    paths[3] = g_build_filename(DEBUG_FOLDER, home, package, NULL);
    for (char **path = paths; *path; path++) {
        if ((binary->root && lend(binary->root, *path, take, user)) || lend(NULL, *path, take, user))
            return;
    }
}
