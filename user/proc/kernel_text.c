#include "proc/kernel_text.h"

#include <fcntl.h>

#include "base/cleanup.h"

char *kernel_text_read(int directory_fd, const char *path)
{
    auto_fd fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    GString *text = g_string_new(NULL);
    char block[16 << 10];
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) > 0)
        g_string_append_len(text, block, got);
    return g_string_free(text, got < 0);
}

static int compare_ids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

void ids_sort_unique(GArray *ids)
{
    g_array_sort(ids, compare_ids);
    unsigned kept = 0;
    for (unsigned i = 0; i < ids->len; i++)
        if (!kept || g_array_index(ids, pid_t, i) != g_array_index(ids, pid_t, kept - 1))
            g_array_index(ids, pid_t, kept++) = g_array_index(ids, pid_t, i);
    g_array_set_size(ids, kept);
}
