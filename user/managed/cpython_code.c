/* Strings, code objects and their tables of lines. */
#include "base/cursor.h"
#include "managed/cpython.h"

enum {
    MAX_CHARACTERS = 1024,
    MAX_LINE_TABLE = 1 << 20,
    WORD = sizeof(uint64_t),
    STATE_KIND = 7,
    STATE_COMPACT = 8,
    STATE_ASCII = 16,
    NO_LINE_DELTA = -128,
};

static char *read_string(const struct python_layout *layout, const struct memory *memory, uint64_t string, bool may_cut)
{
    struct {
        uint64_t length, hash;
        uint32_t state;
    } __attribute__((packed)) header;
    if (!memory_read(memory, string + layout->recipe.header_size, &header, sizeof header))
        return NULL;
    unsigned state = header.state >> layout->state_shift, width = state & STATE_KIND;
    size_t length = MIN(header.length, MAX_CHARACTERS);
    uint8_t bytes[MAX_CHARACTERS * sizeof(gunichar)];
    uint64_t text = string + (state & STATE_ASCII ? layout->recipe.ascii_text : layout->compact_text);
    if (!(state & STATE_COMPACT) || (width != 1 && width != 2 && width != 4))
        return NULL;
    size_t got = length ? memory->read(memory, text, bytes, length * width) / width : 0;
    if (got < length && !may_cut)
        return NULL;
    length = got;
    GString *out = g_string_sized_new(length);
    for (size_t i = 0; i < length; i++) {
        gunichar character = 0;
        memcpy(&character, bytes + i * width, width);
        g_string_append_unichar(out, character && g_unichar_validate(character) ? character : 0xfffd);
    }
    return g_string_free(out, false);
}

char *python_read_string(const struct python_layout *layout, const struct memory *memory, uint64_t string)
{
    return read_string(layout, memory, string, false);
}

char *python_read_start(const struct python_layout *layout, const struct memory *memory, uint64_t string)
{
    return read_string(layout, memory, string, true);
}

struct python_code *python_code_read(const struct python_layout *layout, const struct memory *memory, uint64_t address)
{
    const struct python_recipe *recipe = &layout->recipe;
    if (memory_word(memory, address + recipe->header_size - WORD) != recipe->code_type)
        return NULL;
    uint64_t table = memory_word(memory, address + recipe->code_lines);
    size_t size = MIN(memory_word(memory, table + recipe->header_size), MAX_LINE_TABLE);
    uint8_t *bytes = g_malloc(size);
    auto_ptr(python_code) code = g_new(struct python_code, 1);
    *code = (struct python_code){
        python_read_string(layout, memory, memory_word(memory, address + recipe->code_name)),
        python_read_string(layout, memory, memory_word(memory, address + recipe->code_file)),
        (uint32_t)memory_word(memory, address + recipe->code_first_line),
        g_bytes_new_take(bytes, size ? memory->read(memory, table + recipe->header_size + 2 * WORD, bytes, size) : 0),
    };
    return code->name ? g_steal_pointer(&code) : NULL;
}

void python_code_destroy(struct python_code *code)
{
    g_free(code->name);
    g_free(code->file);
    g_bytes_unref(code->lines);
    g_free(code);
}

/* Pairs of how far the next line's code is, and how far that line. */
static uint32_t line_in_3_9(struct cursor table, uint32_t line, int64_t position)
{
    for (int64_t at = 0; table.left && (at += cursor_u8(&table)) <= position;)
        line += (int8_t)cursor_u8(&table);
    return line;
}

/* Pairs of a length of code, and how far its line is. */
static uint32_t line_in_3_10(struct cursor table, uint32_t first, int64_t position)
{
    for (uint32_t line = first; table.left;) {
        position -= cursor_u8(&table);
        int8_t delta = (int8_t)cursor_u8(&table);
        line += delta == NO_LINE_DELTA ? 0 : delta;
        if (position < 0)
            return delta == NO_LINE_DELTA ? first : line;
    }
    return 0;
}

/* Six bits in each byte, and the sign in the lowest. */
static uint32_t take_delta(struct cursor *table)
{
    uint32_t number = 0;
    for (unsigned shift = 0, byte = 0x40; (byte & 0x40) && shift < 32; shift += 6) {
        byte = cursor_u8(table);
        number |= (byte & 0x3f) << shift;
    }
    return number & 1 ? -(number >> 1) : number >> 1;
}

/* Only an entry's first byte has its top bit set. It gives the entry's form, and its length in instructions. */
static uint32_t line_from_3_11(struct cursor table, uint32_t first, int64_t position)
{
    enum {
        FIRST_WITH_DELTA = 10,
        FIRST_WITH_NUMBER = 13,
        WITHOUT_LINE = 15,
    };
    for (uint32_t line = first; table.left;) {
        unsigned byte = cursor_u8(&table), form = byte >> 3 & 15;
        if (!(byte & 0x80))
            continue;
        if (form >= FIRST_WITH_DELTA && form != WITHOUT_LINE)
            line += form < FIRST_WITH_NUMBER ? form - FIRST_WITH_DELTA : take_delta(&table);
        position -= (int64_t)((byte & 7) + 1) * 2;
        if (position < 0)
            return form == WITHOUT_LINE ? first : line ?: first;
    }
    return 0;
}

uint32_t python_code_line(const struct python_code *code, unsigned minor_version, int64_t position)
{
    struct cursor table = cursor_over(g_bytes_get_data(code->lines, NULL), g_bytes_get_size(code->lines));
    if (position < 0)
        return code->first_line;
    return (minor_version < 10    ? line_in_3_9
            : minor_version == 10 ? line_in_3_10
                                  : line_from_3_11)(table, code->first_line, position);
}
