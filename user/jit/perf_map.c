/* /tmp/perf-PID.map: "START SIZE NAME" on each line. Most runtimes append; the JVM writes it anew each time. */
#include <string.h>
#include <sys/stat.h>

#include "jit/files.h"

enum {
    CHUNK_BYTES = 64 << 10, /* and so the longest line */
    STDIO_BLOCK_BYTES = 4096,
    LANDMARK_BYTES = 256,
};

struct perf_map {
    struct jit_reader reader;
    struct jit_listener listener;
    int fd;
    uint64_t offset;   /* of the first line that has not been read whole */
    bool in_long_line; /* the offset is inside a line that is being skipped */
    bool took_open_line;
    bool was_too_long;
    char landmark[LANDMARK_BYTES]; /* the bytes before the offset, by which a rewritten file is told */
    struct stat seen;
    uint64_t polled_ns;
};

static bool parse_number(char **text, uint64_t *number)
{
    if (!g_ascii_isxdigit(**text))
        return false;
    errno = 0;
    *number = g_ascii_strtoull(*text, text, 16);
    size_t gap = strspn(*text, " \t");
    *text += gap;
    return gap && !errno;
}

static uint64_t date_of_line(const struct perf_map *map, uint64_t offset)
{
    const struct jit_listener *listener = &map->listener;
    uint64_t absent_ns = map->polled_ns && listener->last_within ? listener->last_within(listener->user, offset) : 0;
    return MAX(map->polled_ns, absent_ns);
}

static void read_line(struct perf_map *map, char *line, uint64_t offset)
{
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    if (g_str_has_prefix(line, BYTE_ORDER_MARK))
        line += strlen(BYTE_ORDER_MARK);
    line = g_strstrip(line);
    if (!*line)
        return;
    struct code_description code = {0};
    bool parsed = parse_number(&line, &code.address) && parse_number(&line, &code.size);
    if (parsed && !code.size)
        return;
    code.name = line;
    auto_ptr(jit_object) object = parsed ? jit_object_from_range(JIT_SOURCE_PERF_MAP, &code, NULL, 0) : NULL;
    if (object)
        map->listener.added(map->listener.user, object, date_of_line(map, offset));
    else
        map->listener.trouble(map->listener.user, "malformed lines in a perf map");
}

/* `chunk` has a NUL behind it. One inside ends a line as a newline does. Returns how many bytes were used up. */
static size_t read_whole_lines(struct perf_map *map, char *chunk, size_t size)
{
    char *line = chunk;
    for (char *end; (end = strchrnul(line, '\n')) < chunk + size; line = end + 1) {
        *end = '\0';
        if (end != line && !map->in_long_line)
            read_line(map, line, map->offset + (line - chunk));
        map->in_long_line = map->took_open_line = false;
    }
    if (line != chunk || size < CHUNK_BYTES)
        return line - chunk;
    if (!map->in_long_line)
        map->listener.trouble(map->listener.user, "malformed lines in a perf map");
    map->in_long_line = true;
    return size;
}

static bool read_landmark(const struct perf_map *map, char landmark[LANDMARK_BYTES])
{
    size_t size = MIN(map->offset, LANDMARK_BYTES);
    memset(landmark, 0, LANDMARK_BYTES);
    return pread(map->fd, landmark, size, map->offset - size) == (ssize_t)size;
}

static bool was_rewritten(const struct perf_map *map, const struct stat *status)
{
    char landmark[LANDMARK_BYTES];
    /* A change that adds nothing can only be a rewrite. */
    return status->st_size <= map->seen.st_size || !read_landmark(map, landmark) ||
           memcmp(landmark, map->landmark, LANDMARK_BYTES) != 0;
}

/* Cutting a map short under a runtime that goes on writing leaves a hole, of any size. */
static void skip_hole(struct perf_map *map)
{
    off_t data = lseek(map->fd, map->offset, SEEK_DATA);
    if (data >= 0)
        map->offset = data;
    else if (errno == ENXIO)
        map->offset = MAX(map->offset, (uint64_t)map->seen.st_size);
}

/* False if it stopped at the limit for one poll. */
static bool read_new_lines(struct perf_map *map, bool take_open_line)
{
    g_autofree char *chunk = g_malloc(CHUNK_BYTES + 1);
    int64_t budget = JIT_MAX_BYTES_A_POLL;
    while (budget > 0) {
        ssize_t size = pread(map->fd, chunk, CHUNK_BYTES, map->offset);
        if (size <= 0)
            break;
        chunk[size] = '\0';
        bool ends_in_zero = !chunk[size - 1];
        size_t used = read_whole_lines(map, chunk, size);
        map->offset += used;
        budget -= used;
        if (ends_in_zero)
            skip_hole(map);
        if (used)
            continue;
        if (take_open_line && !map->in_long_line && !map->took_open_line) {
            read_line(map, chunk, map->offset);
            map->took_open_line = true;
        }
        break;
    }
    read_landmark(map, map->landmark);
    return budget > 0;
}

static void poll_map(struct jit_reader *reader, uint64_t now_ns, bool is_last)
{
    struct perf_map *map = (struct perf_map *)reader;
    struct stat status;
    if (fstat(map->fd, &status) < 0)
        return;
    bool changed =
        status.st_size != map->seen.st_size || memcmp(&status.st_mtim, &map->seen.st_mtim, sizeof status.st_mtim) != 0;
    if (changed) {
        map->took_open_line = false;
        if (was_rewritten(map, &status)) {
            map->offset = 0;
            map->in_long_line = false;
        }
    }
    map->seen = status;
    /* A last line without a newline is whole once the file rests, unless it ends where a full buffer would. */
    bool take_open_line = is_last || (!changed && status.st_size % STDIO_BLOCK_BYTES != 0);
    bool is_read =
        map->offset >= (uint64_t)status.st_size || map->took_open_line || read_new_lines(map, take_open_line);
    if (!is_read && is_last && !map->was_too_long) {
        map->was_too_long = true;
        map->listener.trouble(map->listener.user, "perf maps too long to be read to their end");
    }
    if (map->offset >= (uint64_t)status.st_size || map->took_open_line || !changed)
        map->polled_ns = now_ns;
}

static void destroy_map(struct jit_reader *reader)
{
    close(((struct perf_map *)reader)->fd);
    g_free(reader);
}

struct jit_reader *jit_perf_map_create(int fd, bool is_stale, const struct jit_listener *listener)
{
    struct perf_map *map = g_new(struct perf_map, 1);
    *map = (struct perf_map){.reader = {poll_map, destroy_map}, .listener = *listener, .fd = fd};
    if (is_stale && fstat(fd, &map->seen) == 0) {
        map->offset = map->seen.st_size;
        read_landmark(map, map->landmark);
    }
    return &map->reader;
}
