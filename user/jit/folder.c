#include "jit/folder.h"

#include <fcntl.h>
#include <string.h>

#include "output/path.h"

enum {
    MAX_STEM_BYTES = 128,
    FILE_MODE = 0600,
};

struct jit_folder {
    int fd;
    char *path, *name;
    GHashTable *last_numbers; /* by stem, so that many objects of one name take linear time */
};

struct jit_folder *jit_folder_open(const char *path, const char *name, GError **error)
{
    auto_fd fd = output_path_ensure_folder(path, error);
    if (fd < 0)
        return NULL;
    if (faccessat(fd, ".", W_OK, AT_EACCESS) < 0) {
        error_set_errno(error, "cannot save objects in %s", path);
        return NULL;
    }
    struct jit_folder *folder = g_new(struct jit_folder, 1);
    *folder = (struct jit_folder){g_steal_fd(&fd), g_strdup(path), g_strdup(name),
                                  g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return folder;
}

void jit_folder_destroy(struct jit_folder *folder)
{
    close(folder->fd);
    g_free(folder->path);
    g_free(folder->name);
    g_hash_table_unref(folder->last_numbers);
    g_free(folder);
}

/* The target chooses the name, which must not leave the folder, hide, or pass for an option. */
static char *safe_stem(const char *name)
{
    size_t length = strlen(name) - (g_str_has_suffix(name, ".o") ? strlen(".o") : 0);
    char *stem = length ? g_strndup(name, MIN(length, MAX_STEM_BYTES)) : g_strdup("_");
    g_strcanon(stem, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_.-", '_');
    if (stem[0] == '.' || stem[0] == '-')
        stem[0] = '_';
    return stem;
}

static int create_next(struct jit_folder *folder, const char *stem, const char *suffix)
{
    size_t number = GPOINTER_TO_SIZE(g_hash_table_lookup(folder->last_numbers, stem));
    int fd;
    do {
        number++;
        g_autofree char *name =
            number == 1 ? g_strconcat(stem, suffix, NULL) : g_strdup_printf("%s.%zu%s", stem, number, suffix);
        fd = output_path_create(folder->fd, name, FILE_MODE, NULL);
    } while (fd < 0 && errno == EEXIST);
    if (fd >= 0)
        g_hash_table_insert(folder->last_numbers, g_strdup(stem), GSIZE_TO_POINTER(number));
    return fd;
}

bool jit_folder_save(struct jit_folder *folder, struct jit_object *object, GError **error)
{
    g_autofree char *stem = safe_stem(folder->name ?: object->name);
    size_t left;
    const char *bytes = g_bytes_get_data(jit_object_contents(object), &left);
    auto_fd fd = create_next(folder, stem, object->is_bytecode ? ".bytecode" : ".o");
    for (ssize_t written; fd >= 0 && left && (written = write(fd, bytes, left)) > 0; left -= written)
        bytes += written;
    return !left || fail_errno(error, "cannot save %s in %s", stem, folder->path);
}
