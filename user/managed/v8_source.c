/* Strings, functions and scripts. */
#include "managed/v8.h"

enum {
    WORD = sizeof(uint64_t),
    FIRST_OTHER_TYPE = 128, /* all before are strings, and these are their bits */
    REPRESENTATION = 7,
    IS_ONE_BYTE = 8,
    IS_UNCACHED = 16,
    STRING_LENGTH = 12,
    STRING_FIRST = 16,
    STRING_SECOND = 24,
    MAX_NAME = 1024,
    MAX_SOURCE = 1 << 27,
    MAX_LINES = 1 << 22,
    MAX_STRING_PARTS = 1 << 16,
    MAX_STRING_DEPTH = 1024,
    CHUNK = 4096,
    SCRIPT_SOURCE = 8,
    SCRIPT_NAME = 16,
    SCRIPT_LINE_OFFSET = 24,
    SCOPE_LOCAL_COUNT = 2,
    SCOPE_PLAIN_HEADER = 3, /* where it is longer, the function's start and end follow */
    MAX_LISTED_LOCALS = 75, /* from then on their names are in one table */
};

enum representation {
    SEQUENTIAL = 0,
    JOINED = 1,
    EXTERNAL = 2,
    SLICED = 3,
    FORWARDED = 5,
};

struct string_walk {
    const struct v8_heap *heap;
    void (*take)(void *user, const gunichar2 *units, size_t count);
    void *user;
    unsigned parts;
};

uint16_t v8_type(const struct v8_heap *heap, uint64_t object)
{
    uint64_t map = object & 1 ? v8_field(heap, object, 0) : 0;
    return map & 1 ? v8_field(heap, map, heap->layout->recipe.map_type) : 0;
}

static uint32_t length_of(const struct v8_heap *heap, uint64_t string)
{
    bool is_string = (string & 1) && v8_type(heap, string) < FIRST_OTHER_TYPE;
    return is_string ? v8_field(heap, string, STRING_LENGTH - sizeof(uint32_t)) >> 32 : 0;
}

static bool walk_characters(struct string_walk *walk, uint64_t address, bool is_one_byte, size_t count)
{
    gunichar2 units[CHUNK];
    uint8_t bytes[CHUNK];
    for (size_t done = 0, part; done < count; done += part) {
        part = MIN(count - done, CHUNK);
        if (!(is_one_byte ? memory_read(walk->heap->memory, address + done, bytes, part)
                          : memory_read(walk->heap->memory, address + 2 * done, units, 2 * part)))
            return false;
        for (size_t i = 0; is_one_byte && i < part; i++)
            units[i] = bytes[i];
        walk->take(walk->user, units, part);
    }
    return true;
}

static bool walk_string(struct string_walk *walk, uint64_t string, size_t from, size_t count, unsigned depth)
{
    const struct v8_heap *heap = walk->heap;
    if (!count)
        return true;
    if (depth > MAX_STRING_DEPTH || ++walk->parts > MAX_STRING_PARTS || from + count > length_of(heap, string))
        return false;
    uint16_t type = v8_type(heap, string);
    uint64_t first = v8_field(heap, string, STRING_FIRST), second = v8_field(heap, string, STRING_SECOND);
    size_t skipped = from << !(type & IS_ONE_BYTE);
    switch (type & REPRESENTATION) {
    case SEQUENTIAL:
        return walk_characters(walk, string - 1 + STRING_FIRST + skipped, type & IS_ONE_BYTE, count);
    case EXTERNAL:
        return !(type & IS_UNCACHED) && walk_characters(walk, second + skipped, type & IS_ONE_BYTE, count);
    case SLICED:
        return walk_string(walk, first, from + (uint32_t)v8_small_integer(second), count, depth + 1);
    case FORWARDED:
        return walk_string(walk, first, from, count, depth + 1);
    case JOINED: {
        size_t length = length_of(heap, first), in_first = MIN(count, length - MIN(from, length));
        return walk_string(walk, first, from, in_first, depth + 1) &&
               walk_string(walk, second, from - MIN(from, length), count - in_first, depth + 1);
    }
    default:
        return false;
    }
}

static void append_units(void *units, const gunichar2 *more, size_t count)
{
    g_array_append_vals(units, more, count);
}

/* NULL for an empty string, and for what is none. */
static char *read_name(const struct v8_heap *heap, uint64_t string)
{
    g_autoptr(GArray) units = g_array_new(false, false, sizeof(gunichar2));
    struct string_walk walk = {heap, append_units, units, 0};
    if (!walk_string(&walk, string, 0, MIN(length_of(heap, string), MAX_NAME), 0) || !units->len)
        return NULL;
    return g_utf16_to_utf8((const gunichar2 *)units->data, units->len, NULL, NULL, NULL);
}

static uint64_t scope_slot(const struct v8_heap *heap, uint64_t scope, uint64_t index)
{
    return v8_field(heap, scope, (1 + index) * WORD);
}

/* After the locals come the name, where that is stored, and the name that an anonymous function was assigned to. */
static void read_scope(const struct v8_heap *heap, uint64_t scope, struct v8_function *function)
{
    uint64_t locals = (uint32_t)v8_small_integer(scope_slot(heap, scope, SCOPE_LOCAL_COUNT));
    uint64_t at = heap->layout->scope_variables + locals + (locals < MAX_LISTED_LOCALS ? locals : 1);
    uint64_t inferred = scope_slot(heap, scope, at + 2);
    function->name = read_name(heap, scope_slot(heap, scope, at)) ?: read_name(heap, inferred);
    at = heap->layout->scope_variables > SCOPE_PLAIN_HEADER ? SCOPE_PLAIN_HEADER : at + 2 + (inferred & 1);
    uint64_t start = scope_slot(heap, scope, at), end = scope_slot(heap, scope, at + 1);
    if (!(uint32_t)start && !(uint32_t)end && start <= end) {
        function->start = v8_small_integer(start);
        function->end = v8_small_integer(end);
    }
}

bool v8_read_function(const struct v8_heap *heap, uint64_t shared, struct v8_function *function)
{
    const struct v8_layout *layout = heap->layout;
    if (v8_type(heap, shared) != layout->shared_type)
        return false;
    uint64_t script = v8_field(heap, shared, layout->recipe.shared_script);
    uint64_t name = v8_field(heap, shared, layout->shared_name);
    *function = (struct v8_function){.script = v8_type(heap, script) == layout->recipe.script_type ? script : 0};
    if (v8_type(heap, name) == layout->scope_type)
        read_scope(heap, name, function);
    else
        function->name = read_name(heap, name);
    if (!function->name)
        function->name = g_strdup("(anonymous)");
    return true;
}

struct line_count {
    GArray *starts;
    uint32_t position;
    gunichar2 previous;
};

static void count_lines(void *user, const gunichar2 *units, size_t count)
{
    struct line_count *lines = user;
    for (size_t i = 0; i < count; lines->previous = units[i++]) {
        lines->position++;
        if (units[i] == '\n' && lines->previous == '\r' && lines->starts->len < MAX_LINES)
            g_array_index(lines->starts, uint32_t, lines->starts->len - 1)++;
        else if ((units[i] == '\n' || units[i] == '\r' || (units[i] | 1) == 0x2029) && lines->starts->len < MAX_LINES)
            g_array_append_val(lines->starts, lines->position);
    }
}

struct v8_script *v8_script_read(const struct v8_heap *heap, uint64_t address)
{
    struct v8_script *script = g_new(struct v8_script, 1);
    *script = (struct v8_script){read_name(heap, v8_field(heap, address, SCRIPT_NAME)),
                                 v8_small_integer(v8_field(heap, address, SCRIPT_LINE_OFFSET)),
                                 g_array_new(false, false, sizeof(uint32_t))};
    struct line_count lines = {.starts = script->line_starts};
    struct string_walk walk = {heap, count_lines, &lines, 0};
    uint64_t source = v8_field(heap, address, SCRIPT_SOURCE);
    uint32_t length = length_of(heap, source);
    if (!length || length > MAX_SOURCE || !walk_string(&walk, source, 0, length, 0) || lines.starts->len == MAX_LINES)
        g_clear_pointer(&script->line_starts, g_array_unref);
    return script;
}

void v8_script_destroy(struct v8_script *script)
{
    g_free(script->name);
    g_clear_pointer(&script->line_starts, g_array_unref);
    g_free(script);
}

uint32_t v8_script_line(const struct v8_script *script, int32_t position)
{
    if (!script->line_starts || position < 0)
        return 0;
    size_t low = 0, high = script->line_starts->len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (g_array_index(script->line_starts, uint32_t, middle) <= (uint32_t)position)
            low = middle + 1;
        else
            high = middle;
    }
    return MAX((int64_t)low + 1 + script->line_offset, 0);
}
