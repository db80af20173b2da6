/* jit-PID.dump: a header, then timed records. Line tables and unwind data come before the load they belong to. */
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "jit/files.h"

#define JITDUMP_MAGIC 0x4A695444
#define CLOCK_SLACK_NS (10 * NS_PER_SECOND) /* records can be written while the file is read */

enum {
    HEADER_BYTES = 40,
    PREFIX_BYTES = 16,
    RECORD_ALIGNMENT = 8, /* at most; a record is padded with less than this */
    CHUNK_BYTES = 256 << 10,
    STAT_BLOCK_BYTES = 512,
    BEST_COMPRESSION = 16, /* of a file system, on code */
    FLAG_TIMES_ARE_TICKS = 1 << 0,
    /* perf puts the code behind an ELF header without adjusting the lines, so V8 and LLVM add its size to them. */
    PERF_TEXT_OFFSET = 0x40,
};

enum record_id {
    RECORD_ID_LOAD = 0,
    RECORD_ID_MOVE = 1,
    RECORD_ID_LINES = 2,
    RECORD_ID_UNWIND = 4,
};

struct jitdump {
    struct jit_reader reader;
    struct jit_listener listener;
    int fd;
    uint64_t offset; /* of the next record; 0 before the header has been read */
    bool has_times, is_broken, was_too_long;
    GBytes *lines, *unwind; /* the bodies of those records, until the next load */
    uint64_t polled_ns;
    int64_t clock_offset_ns;
};

static void give_up(struct jitdump *dump, const char *what)
{
    dump->is_broken = true;
    dump->listener.trouble(dump->listener.user, what);
}

static struct cursor cursor_over_bytes(GBytes *bytes)
{
    return cursor_over(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static bool read_header(struct jitdump *dump)
{
    uint8_t bytes[HEADER_BYTES];
    if (pread(dump->fd, bytes, sizeof bytes, 0) != sizeof bytes)
        return false;
    struct cursor header = cursor_over(bytes, sizeof bytes);
    uint32_t magic = cursor_u32(&header);
    cursor_u32(&header); /* the version */
    uint32_t size = cursor_u32(&header);
    cursor_take(&header, 20); /* machine, padding, pid and time */
    dump->has_times = !(cursor_u64(&header) & FLAG_TIMES_ARE_TICKS);
    if (magic != JITDUMP_MAGIC || size < HEADER_BYTES) {
        give_up(dump, "jitdump files with a wrong header");
        return false;
    }
    dump->offset = size;
    return true;
}

/* What follows the tag in a name of V8's, starting with the mark of its tier; or NULL. Before node 20, tags vary. */
static const char *after_v8_tag(const char *function)
{
    static const char *const tags[] = {"JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"};
    for (size_t i = 0; i < G_N_ELEMENTS(tags); i++)
        if (g_str_has_prefix(function, tags[i]))
            return function + strlen(tags[i]);
    return NULL;
}

/* The script in "JS:*f /app/a.js:2:14", where the column may be missing; or NULL. Caller frees. */
static char *script_of(const char *function)
{
    const char *space = strchr(function, ' ');
    char *script = space && after_v8_tag(function) ? g_strdup(space + 1) : NULL;
    for (int numbers = 0; script && numbers < 2; numbers++) {
        char *colon = strrchr(script, ':');
        if (colon && !colon[1 + strspn(colon + 1, "0123456789")])
            *colon = '\0';
    }
    return script;
}

/*
 * False unless the entries fill the record. With `script`, that is every entry's file, and the name in the record only
 * has its length. Otherwise the names point into the record.
 */
static bool parse_entries(struct cursor body, uint64_t count, const char *script, GArray *lines)
{
    static const char same_file[] = "\xff";
    g_array_set_size(lines, 0);
    for (const char *file = ""; count; count--) {
        struct jit_line line = {.address = cursor_u64(&body)};
        line.line = cursor_u32(&body);
        cursor_u32(&body); /* the discriminator */
        bool is_repeat = body.left >= sizeof same_file && memcmp(body.at, same_file, sizeof same_file) == 0;
        bool is_lost = script && !(is_repeat && lines->len);
        const char *name = is_lost ? cursor_take(&body, strlen(script) + 1) : cursor_string(&body);
        if (body.failed || (is_lost ? name[strlen(script)] : strnlen(name, JIT_MAX_NAME_BYTES) == JIT_MAX_NAME_BYTES))
            return false;
        line.file = file = is_lost ? script : is_repeat ? file : name;
        if (!g_utf8_validate(file, -1, NULL))
            return false;
        g_array_append_val(lines, line);
    }
    return body.left < RECORD_ALIGNMENT;
}

/* Node 18 and 20 write the names from memory that they have freed, so they may hold anything, a NUL too. */
static bool parse_lines(GBytes *record, uint64_t code_address, const char *script, GArray *lines)
{
    struct cursor body = cursor_over_bytes(record);
    if (cursor_u64(&body) != code_address)
        return true;
    uint64_t count = cursor_u64(&body);
    if (!parse_entries(body, count, NULL, lines) && !(script && parse_entries(body, count, script, lines))) {
        g_array_set_size(lines, 0);
        return false;
    }
    bool is_shifted = true;
    for (size_t i = 0; i < lines->len; i++)
        is_shifted &= g_array_index(lines, struct jit_line, i).address >= code_address + PERF_TEXT_OFFSET;
    for (size_t i = 0; is_shifted && i < lines->len; i++)
        g_array_index(lines, struct jit_line, i).address -= PERF_TEXT_OFFSET;
    return true;
}

static void parse_unwind(GBytes *record, struct code_description *code)
{
    struct cursor body = cursor_over_bytes(record);
    uint64_t size = cursor_u64(&body);
    uint64_t table_size = cursor_u64(&body);
    cursor_u64(&body); /* how much of it is mapped */
    struct cursor data = cursor_slice(&body, size);
    if (data.failed || table_size >= size)
        return;
    /* The specification puts .eh_frame_hdr first, and V8 puts it last. A CIE has zero as its second word. */
    struct cursor start = data;
    cursor_u32(&start);
    uint64_t skipped = cursor_u32(&start) == 0 ? 0 : table_size;
    code->eh_frame = data.at + skipped;
    code->eh_frame_size = size - table_size;
    code->eh_frame_address = code->address + ((code->size + 7) & ~UINT64_C(7)) + skipped;
}

static bool read_load(struct jitdump *dump, struct cursor body, uint64_t time_ns)
{
    g_autoptr(GBytes) line_record = g_steal_pointer(&dump->lines);
    g_autoptr(GBytes) unwind_record = g_steal_pointer(&dump->unwind);
    cursor_take(&body, 16); /* pid, tid and a second address */
    struct code_description code = {.address = cursor_u64(&body)};
    code.size = cursor_u64(&body);
    cursor_u64(&body); /* the index */
    code.name = cursor_string(&body);
    if (!code.name || code.size > body.left)
        return false;
    if (!code.size)
        return true;
    code.code = body.at + body.left - code.size;

    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct jit_line));
    /* V8's tables for interpreted and baseline functions count in bytecode, not in the code that runs. */
    const char *tier = after_v8_tag(code.name);
    if (tier && (*tier == '~' || *tier == '^'))
        g_clear_pointer(&line_record, g_bytes_unref);
    g_autofree char *script = line_record && strlen(code.name) < JIT_MAX_NAME_BYTES ? script_of(code.name) : NULL;
    if (line_record && !parse_lines(line_record, code.address, script, lines))
        dump->listener.trouble(dump->listener.user, "damaged line tables in a jitdump, which were left out");
    if (unwind_record)
        parse_unwind(unwind_record, &code);
    auto_ptr(jit_object) object = jit_object_from_range(JIT_SOURCE_JITDUMP, &code, (void *)lines->data, lines->len);
    if (object)
        dump->listener.added(dump->listener.user, object, time_ns);
    return object != NULL;
}

static bool read_move(struct jitdump *dump, struct cursor body, uint64_t time_ns)
{
    cursor_take(&body, 16); /* as in a load */
    uint64_t from = cursor_u64(&body);
    uint64_t to = cursor_u64(&body);
    if (!body.failed)
        dump->listener.moved(dump->listener.user, from, to, time_ns);
    return !body.failed;
}

static bool keep_for_load(GBytes **slot, struct cursor body)
{
    g_clear_pointer(slot, g_bytes_unref);
    *slot = g_bytes_new(body.at, body.left);
    return true;
}

static bool read_record(struct jitdump *dump, uint32_t id, struct cursor body, uint64_t time_ns)
{
    switch (id) {
    case RECORD_ID_LOAD:
        return read_load(dump, body, time_ns);
    case RECORD_ID_MOVE:
        return read_move(dump, body, time_ns);
    case RECORD_ID_LINES:
        return keep_for_load(&dump->lines, body);
    case RECORD_ID_UNWIND:
        return keep_for_load(&dump->unwind, body);
    default:
        return true;
    }
}

/* Reads the records that lie whole in the chunk. Returns the size of the one after them, or 0 if that is unknown. */
static size_t read_records(struct jitdump *dump, struct cursor chunk, uint64_t now_ns)
{
    while (chunk.left >= PREFIX_BYTES) {
        uint32_t id = cursor_u32(&chunk);
        uint32_t size = cursor_u32(&chunk);
        uint64_t time_ns = cursor_u64(&chunk);
        if (size < PREFIX_BYTES || size > JIT_MAX_OBJECT_BYTES) {
            give_up(dump, "jitdump files cut short at a record of impossible size");
            return 0;
        }
        struct cursor body = cursor_slice(&chunk, size - PREFIX_BYTES);
        if (body.failed)
            return size;
        uint64_t our_ns = time_ns - dump->clock_offset_ns;
        bool is_our_clock = dump->has_times && time_ns && our_ns <= now_ns + CLOCK_SLACK_NS;
        if (!read_record(dump, id, body, is_our_clock ? our_ns : dump->polled_ns))
            dump->listener.trouble(dump->listener.user, "malformed records in a jitdump");
        dump->offset += size;
    }
    return 0;
}

/* Code is copied, so holes, which cost their owner nothing, could fill snag's memory. */
static uint64_t plausible_size(const struct stat *status)
{
    return (uint64_t)status->st_blocks * STAT_BLOCK_BYTES * BEST_COMPRESSION + JIT_MAX_OBJECT_BYTES;
}

static void poll_dump(struct jit_reader *reader, uint64_t now_ns, bool is_last)
{
    struct jitdump *dump = (struct jitdump *)reader;
    struct stat status;
    if (dump->is_broken || (!dump->offset && !read_header(dump)) || fstat(dump->fd, &status) < 0)
        return;
    uint64_t size = status.st_size, limit = plausible_size(&status);
    uint64_t end = MIN(MIN(size, limit), dump->offset + JIT_MAX_BYTES_A_POLL);
    for (size_t needed = 0; !dump->is_broken && dump->offset + MAX(needed, PREFIX_BYTES) <= end;) {
        size_t wanted = MIN(MAX(needed, CHUNK_BYTES), end - dump->offset);
        g_autofree void *chunk = g_malloc(wanted);
        if (pread(dump->fd, chunk, wanted, dump->offset) != (ssize_t)wanted)
            break;
        needed = read_records(dump, cursor_over(chunk, wanted), now_ns);
    }
    dump->polled_ns = now_ns;
    if (dump->is_broken || end == size)
        return;
    if (end == limit)
        give_up(dump, "jitdump files cut short because they are mostly holes");
    else if (is_last && !dump->was_too_long)
        dump->listener.trouble(dump->listener.user, "jitdump files too long to be read to their end");
    dump->was_too_long |= is_last;
}

static void destroy_dump(struct jit_reader *reader)
{
    struct jitdump *dump = (struct jitdump *)reader;
    close(dump->fd);
    g_clear_pointer(&dump->lines, g_bytes_unref);
    g_clear_pointer(&dump->unwind, g_bytes_unref);
    g_free(dump);
}

struct jit_reader *jit_dump_create(int fd, int64_t clock_offset_ns, const struct jit_listener *listener)
{
    struct jitdump *dump = g_new(struct jitdump, 1);
    *dump = (struct jitdump){
        .reader = {poll_dump, destroy_dump}, .listener = *listener, .fd = fd, .clock_offset_ns = clock_offset_ns};
    return &dump->reader;
}
