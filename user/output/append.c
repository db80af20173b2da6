#include "output/append.h"

enum {
    NUMBER_ROOM = 32
};

void append_spaces(GString *out, size_t count)
{
    size_t start = out->len;
    g_string_set_size(out, start + count);
    memset(out->str + start, ' ', count);
}

/* Writes backwards from `end`, and returns the first digit. */
static char *put_decimal(char *end, uint64_t number)
{
    do {
        *--end = '0' + number % 10;
        number /= 10;
    } while (number);
    return end;
}

void append_unsigned(GString *out, uint64_t number)
{
    char room[NUMBER_ROOM], *end = room + sizeof room;
    const char *start = put_decimal(end, number);
    append_bytes(out, start, end - start);
}

void append_signed(GString *out, int64_t number)
{
    if (number < 0)
        append(out, "-");
    append_unsigned(out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

void append_wide(GString *out, __int128 number)
{
    char digits[48], *start = digits + sizeof digits;
    unsigned __int128 rest = number < 0 ? -(unsigned __int128)number : (unsigned __int128)number;
    for (; rest > UINT64_MAX; rest /= 10)
        *--start = (char)('0' + rest % 10);
    append(out, number < 0 ? "-" : "");
    append_unsigned(out, rest);
    append_bytes(out, start, digits + sizeof digits - start);
}

void append_hex(GString *out, const char *bytes, size_t size, const char *between)
{
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(out, "%s%02x", i ? between : "", (uint8_t)bytes[i]);
}

void append_address(GString *out, uint64_t address)
{
    char room[NUMBER_ROOM], *end = room + sizeof room, *start = end;
    do {
        *--start = "0123456789abcdef"[address % 16];
        address /= 16;
    } while (address);
    *--start = 'x';
    *--start = '0';
    append_bytes(out, start, end - start);
}

void append_fixed_point(GString *out, uint64_t number, unsigned decimals)
{
    char room[NUMBER_ROOM], *end = room + sizeof room, *start = end;
    for (unsigned i = 0; i < decimals; i++, number /= 10)
        *--start = '0' + number % 10;
    if (decimals)
        *--start = '.';
    start = put_decimal(start, number);
    append_bytes(out, start, end - start);
}

void append_real(GString *out, double number, gboolean is_single_precision)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    g_ascii_formatd(text, sizeof text, is_single_precision ? "%.7g" : "%.15g", number);
    double read_back = g_ascii_strtod(text, NULL);
    if ((is_single_precision ? (float)read_back : read_back) != number)
        g_ascii_formatd(text, sizeof text, is_single_precision ? "%.9g" : "%.17g", number);
    append(out, text);
}
