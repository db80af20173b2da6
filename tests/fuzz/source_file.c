/* Any file as the source that --annotate prints. Each line must come out printable. */

#include <stdlib.h>
#include <sys/mman.h>

#include "output/source_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    auto_fd fd = memfd_create("source", MFD_CLOEXEC);
    if (write(fd, bytes, size) != (ssize_t)size)
        abort();
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    auto_ptr(source_file) source = source_file_read(path, NULL);
    g_autoptr(GString) shown = g_string_new(NULL);
    for (size_t line = 0; source && line <= source->lines->len + 1; line++)
        source_file_append_line(source, line, shown);
    if (!g_utf8_validate(shown->str, shown->len, NULL) || strpbrk(shown->str, "\033\r\n\t"))
        abort();
    return 0;
}
