#include "symbols/archive.h"

#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"

#define END_SIGNATURE "PK\5\6"

enum {
    END_BYTES = 22,
    MAX_COMMENT_BYTES = 0xffff,
    MAX_DIRECTORY_BYTES = 64 << 20,
    ENTRY_SIGNATURE = 0x02014b50,
    LOCAL_SIGNATURE = 0x04034b50,
    LOCAL_BYTES = 30,
    METHOD_STORED = 0,
};

/* The caller frees `*bytes`. */
static struct cursor read_part(int fd, uint64_t offset, size_t size, void **bytes)
{
    *bytes = g_malloc(size);
    ssize_t got = pread(fd, *bytes, size, (off_t)offset);
    return cursor_over(*bytes, MAX(got, 0));
}

/* The record that ends an archive is followed only by a comment. */
static bool find_directory(int fd, uint32_t *offset, uint32_t *size)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    size_t tail_size = MIN(status.st_size, END_BYTES + MAX_COMMENT_BYTES);
    g_autofree void *bytes = NULL;
    struct cursor tail = read_part(fd, status.st_size - tail_size, tail_size, &bytes);
    for (size_t length = END_BYTES; length <= tail.left; length++) {
        struct cursor end = cursor_over(tail.at + tail.left - length, length);
        if (memcmp(cursor_take(&end, 12), END_SIGNATURE, strlen(END_SIGNATURE)) != 0)
            continue;
        *size = cursor_u32(&end);
        *offset = cursor_u32(&end);
        if (cursor_u16(&end) == length - END_BYTES)
            return *size <= MAX_DIRECTORY_BYTES;
    }
    return false;
}

/* The padding that aligns a member is told only in the header before it. */
static bool find_start(int fd, uint64_t header_offset, uint64_t *start)
{
    g_autofree void *bytes = NULL;
    struct cursor header = read_part(fd, header_offset, LOCAL_BYTES, &bytes);
    bool is_header = cursor_u32(&header) == LOCAL_SIGNATURE;
    cursor_take(&header, 22);
    *start = header_offset + LOCAL_BYTES + cursor_u16(&header);
    *start += cursor_u16(&header);
    return is_header && !header.failed;
}

bool archive_find_member(int fd, uint64_t offset, struct archive_member *member)
{
    uint32_t directory_offset, directory_size;
    if (!find_directory(fd, &directory_offset, &directory_size))
        return false;
    g_autofree void *bytes = NULL;
    struct cursor directory = read_part(fd, directory_offset, directory_size, &bytes);
    int64_t nearest = -1;
    while (cursor_u32(&directory) == ENTRY_SIGNATURE) {
        cursor_take(&directory, 6); /* versions and flags */
        uint16_t method = cursor_u16(&directory);
        cursor_take(&directory, 12); /* the time, the checksum and the packed size */
        uint32_t size = cursor_u32(&directory);
        size_t name_length = cursor_u16(&directory), rest_length = cursor_u16(&directory);
        rest_length += cursor_u16(&directory);
        cursor_take(&directory, 8); /* the disk and attributes */
        uint32_t header_offset = cursor_u32(&directory);
        const char *name = cursor_take(&directory, name_length + rest_length);
        if (!name || method != METHOD_STORED || header_offset >= offset || header_offset <= nearest)
            continue;
        nearest = header_offset;
        *member = (struct archive_member){.size = size};
        memcpy(member->name, name, MIN(name_length, sizeof member->name - 1));
    }
    return nearest >= 0 && find_start(fd, nearest, &member->start) && offset - member->start < member->size;
}
