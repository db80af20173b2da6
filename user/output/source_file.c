#include "output/source_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/append.h"

enum {
    LARGEST_MIB = 32,
    LONGEST_LINE = 200,
    TAB_WIDTH = 4,
};

/* Opening a device can have effects of its own, so the file is looked at through O_PATH first. */
static bool open_checked(const char *path, int *fd, struct stat *status, GError **error)
{
    auto_fd handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0 || fstat(handle, status) != 0)
        return fail(error, STATUS_NOT_FOUND, "%s", g_strerror(errno));
    if (!S_ISREG(status->st_mode) || !status->st_size || status->st_size > LARGEST_MIB << 20)
        return fail(error, STATUS_INVALID_ARGUMENT, "it is not a regular file of 1 byte to %d MiB", LARGEST_MIB);
    if (geteuid() == 0 && !(status->st_mode & S_IROTH))
        return fail(error, STATUS_PERMISSION_DENIED, "as root, snag shows only files that everybody may read");
    g_autofree char *same_file = g_strdup_printf("/proc/self/fd/%d", handle);
    *fd = open(same_file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return *fd >= 0 || fail(error, STATUS_PERMISSION_DENIED, "%s", g_strerror(errno));
}

static void split_lines(struct source_file *source, char *end)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *line = source->text + (g_str_has_prefix(source->text, byte_order_mark) ? strlen(byte_order_mark) : 0);
    while (line < end) {
        char *line_end = memchr(line, '\n', end - line) ?: end;
        *line_end = '\0';
        if (line_end > line && line_end[-1] == '\r')
            line_end[-1] = '\0';
        g_ptr_array_add(source->lines, line);
        line = line_end + 1;
    }
}

struct source_file *source_file_read(const char *path, GError **error)
{
    auto_fd fd = -1;
    struct stat status;
    if (!open_checked(path, &fd, &status, error))
        return NULL;
    g_autofree char *text = g_malloc0(status.st_size + 1);
    ssize_t size = read(fd, text, status.st_size);
    if (size < 0) {
        error_set(error, STATUS_DATA_LOSS, "%s", g_strerror(errno));
        return NULL;
    }
    struct source_file *source = g_new(struct source_file, 1);
    *source = (struct source_file){g_steal_pointer(&text), g_ptr_array_new(),
                                   status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec};
    split_lines(source, source->text + size);
    return source;
}

void source_file_destroy(struct source_file *source)
{
    g_ptr_array_unref(source->lines);
    g_free(source->text);
    g_free(source);
}

void source_file_append_line(const struct source_file *source, uint64_t number, GString *out)
{
    if (!number || number > source->lines->len)
        return;
    const char *line = source->lines->pdata[number - 1];
    size_t length = strnlen(line, LONGEST_LINE), start = out->len;
    while (length && (line[length] & 0xc0) == 0x80)
        length--;
    for (size_t at = 0; at < length;) {
        size_t run = MIN(strcspn(line + at, "\t"), length - at);
        text_append_printable(out, line + at, run);
        at += run;
        if (at < length) {
            append_spaces(out, TAB_WIDTH - (out->len - start) % TAB_WIDTH);
            at++;
        }
    }
    append(out, line[length] ? "..." : "");
}
