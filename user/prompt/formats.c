#include "prompt/formats.h"

#include <inttypes.h>
#include <string.h>

#include "output/text.h"
#include "symbols/type.h"

enum {
    MAX_WIDTH = 999,
    MAX_PRECISION = 17,
};

static bool is_integer(const struct value *value)
{
    return (value->kind >= VALUE_SIGNED && value->kind <= VALUE_ENUM && value->kind != VALUE_FLOAT) ||
           value->kind == VALUE_WORD;
}

static void append_digits(GString *out, uint64_t number, unsigned base, unsigned least)
{
    size_t start = out->len;
    for (; number || out->len - start < MAX(least, 1); number /= base)
        g_string_insert_c(out, (gssize)start, "0123456789abcdef"[number % base]);
}

static void append_character(GString *out, uint8_t byte)
{
    g_string_append_printf(out, g_ascii_isprint(byte) ? "'%c'" : "'\\%o'", byte);
}

/* A negative number of unknown size keeps its sign, since its bits cannot be told. */
static char *spell(const struct value *value, char letter, size_t size)
{
    GString *out = g_string_new(NULL);
    bool has_size = size && size <= sizeof(uint64_t);
    int64_t as_signed = has_size ? (int64_t)word_extend(value->bits, size * 8, true) : value->integer;
    uint64_t number = has_size ? word_extend(value->bits, size * 8, false) : value->bits;
    if (letter == 'c' || letter == 'd') {
        g_string_printf(out, "%" PRId64 "%s", letter == 'c' ? (int8_t)number : as_signed, letter == 'c' ? " " : "");
        if (letter == 'c')
            append_character(out, number);
        return g_string_free(out, false);
    }
    if (!has_size && value->kind == VALUE_SIGNED && value->integer < 0) {
        append(out, "-");
        number = -number;
    }
    append(out, strchr("xza", letter) ? "0x" : letter == 'o' && number ? "0" : "");
    append_digits(out, number,
                  letter == 'u'   ? 10
                  : letter == 'o' ? 8
                  : letter == 't' ? 2
                                  : 16,
                  letter == 'z' && has_size ? size * 2 : 1);
    return g_string_free(out, false);
}

struct value value_in_format(struct value value, char letter, size_t size, struct arena *arena)
{
    bool is_pointer = value.bits && value.kind >= VALUE_STRING && g_str_has_suffix(value.type_name ?: "", "*");
    if (is_integer(&value) || is_pointer) {
        g_autofree char *text = spell(&value, letter, size);
        return (struct value){VALUE_ENUM, .name = value.name, .type_name = value.type_name,
                              .text = arena_strdup(arena, text), .length = strlen(text)};
    }
    bool is_text = value.kind == VALUE_STRING || value.kind == VALUE_BYTES;
    size_t count = is_text ? value.length : value.member_count;
    size_t element_size = value.kind == VALUE_ARRAY && !value.cut && count ? size / count : 0;
    /* The size of a container is not that of its elements. */
    if (!value.type_name || !strchr(value.type_name, '[') || *value.type_name == '[' || *value.type_name == '&')
        element_size = 0;
    struct value *members = arena_new(arena, struct value, count);
    for (size_t i = 0; i < count; i++)
        members[i] =
            is_text ? value_in_format((struct value){VALUE_UNSIGNED, .bits = (uint8_t)value.text[i]}, letter, 1, arena)
                    : value_in_format(value.members[i], letter, element_size, arena);
    value.kind = is_text ? VALUE_ARRAY : value.kind;
    value.members = members;
    value.member_count = count;
    return value;
}

struct conversion {
    bool is_left, has_zeros, has_prefix;
    unsigned width;
    int precision; /* or -1 */
    size_t size;   /* of an integer */
    char letter;
};

static unsigned take_number(const char **at, unsigned most)
{
    char *end;
    uint64_t number = g_ascii_isdigit(**at) ? g_ascii_strtoull(*at, &end, 10) : 0;
    *at += strspn(*at, G_CSET_DIGITS);
    return MIN(number, most);
}

/* `*at` is just past the percent sign, and ends up past the letter. */
static struct conversion take_conversion(const char **at)
{
    size_t flags = strspn(*at, "-0#");
    struct conversion found = {memchr(*at, '-', flags), memchr(*at, '0', flags), memchr(*at, '#', flags),
                               .precision = -1};
    *at += flags;
    found.width = take_number(at, MAX_WIDTH);
    if (**at == '.') {
        ++*at;
        found.precision = (int)take_number(at, MAX_WIDTH);
    }
    size_t modifiers = strspn(*at, "hlzjt");
    found.size = !modifiers ? sizeof(int) : **at != 'h' ? sizeof(long) : sizeof(short) / modifiers;
    *at += modifiers;
    found.letter = **at;
    *at += found.letter != '\0';
    return found;
}

bool format_check(const char *format, size_t *count, GError **error)
{
    *count = 0;
    for (const char *at = format; (at = strchr(at, '%'));) {
        const char *start = at++;
        char letter = take_conversion(&at).letter;
        if (!letter || !strchr("%diuxXocspfge", letter))
            return fail(error, STATUS_INVALID_ARGUMENT, "'%.*s' is none of %%d, %%u, %%x, %%o, %%c, %%s, %%p and %%f",
                        (int)(at - start), start);
        *count += letter != '%';
    }
    return true;
}

static void append_integer(GString *out, const struct conversion *how, const struct value *value)
{
    /* A value is never cut to fit its conversion, as C would do. */
    bool is_negative = value->kind == VALUE_SIGNED && value->integer < 0;
    uint64_t number = is_negative && how->size && value->integer >= INT32_MIN && how->letter != 'p'
                          ? word_extend(value->bits, how->size * 8, false)
                          : value->bits;
    size_t start = out->len;
    if (how->letter == 'c') {
        text_append_printable(out, &(char){(char)number}, 1);
    } else if (how->letter == 'd' || how->letter == 'i') {
        append(out, is_negative ? "-" : "");
        append_digits(out, is_negative ? -value->bits : value->bits, 10,
                      how->has_zeros ? MAX(how->width, 1) - is_negative : 1);
    } else {
        append(out, how->letter == 'p' || (how->has_prefix && how->letter != 'o') ? "0x" : how->has_prefix ? "0" : "");
        append_digits(out, number,
                      how->letter == 'u'   ? 10
                      : how->letter == 'o' ? 8
                                           : 16,
                      how->has_zeros && how->width > out->len - start ? how->width - (out->len - start) : 1);
    }
    for (size_t i = start; how->letter == 'X' && i < out->len; i++)
        out->str[i] = g_ascii_toupper(out->str[i]);
}

static void append_converted(GString *out, const struct conversion *how, const struct value *value)
{
    char real[G_ASCII_DTOSTR_BUF_SIZE + MAX_WIDTH], format[sizeof "%.17f"];
    if (how->letter == 's' && value->kind == VALUE_STRING) {
        bool is_limited = how->precision >= 0 && (size_t)how->precision <= value->length;
        text_append_printable(out, value->text, is_limited ? how->precision : (gssize)value->length);
        append(out, value->cut && !is_limited ? "..." : "");
    } else if (strchr("fge", how->letter) && value->kind == VALUE_FLOAT) {
        g_snprintf(format, sizeof format, "%%.%d%c", how->precision < 0 ? 6 : MIN(how->precision, MAX_PRECISION),
                   how->letter);
        append(out, g_ascii_formatd(real, sizeof real, format, value->real));
    } else if (!strchr("sfge", how->letter) && (is_integer(value) || (how->letter == 'p' && value->bits))) {
        append_integer(out, how, value);
    } else {
        text_append_value(out, value);
    }
}

void format_append(GString *out, const char *format, const struct value *values, size_t count)
{
    for (const char *at = format; *at;) {
        size_t plain = strcspn(at, "%\n\t"), start = out->len;
        text_append_printable(out, at, (gssize)plain);
        at += plain;
        if (plain || !*at)
            continue;
        if (*at++ != '%') {
            g_string_append_c(out, at[-1]);
            continue;
        }
        struct conversion how = take_conversion(&at);
        if (how.letter == '%' || !count) {
            append(out, "%");
            continue;
        }
        append_converted(out, &how, values++);
        count--;
        (how.is_left ? text_pad_right : text_pad_left)(out, start, how.width);
    }
}
