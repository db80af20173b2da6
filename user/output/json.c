#include "output/json.h"

#include <math.h>

#include "output/names.h"

static bool needs_no_escape(char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

static void append_code_unit(GString *out, unsigned unit)
{
    char text[] = "\\u0000";
    for (int i = 5; unit; i--, unit /= 16)
        text[i] = "0123456789abcdef"[unit % 16];
    append(out, text);
}

/* Returns how many bytes it took. */
static size_t append_special(GString *out, const char *at, size_t left)
{
    if (*at == '"' || *at == '\\' || *at == '\n' || *at == '\t') {
        append_bytes(out, (char[]){'\\', *at == '\n' ? 'n' : *at == '\t' ? 't' : *at}, 2);
        return 1;
    }
    gunichar character = *at ? g_utf8_get_char_validated(at, left) : 0;
    if (!g_unichar_validate(character)) {
        append_code_unit(out, 0xfffd);
        return 1;
    }
    size_t size = g_utf8_next_char(at) - at;
    if (g_unichar_isgraph(character) && !g_unichar_isspace(character)) {
        append_bytes(out, at, size);
    } else if (character > 0xffff) {
        append_code_unit(out, 0xd800 + ((character - 0x10000) >> 10));
        append_code_unit(out, 0xdc00 + (character & 0x3ff));
    } else {
        append_code_unit(out, character);
    }
    return size;
}

static void append_quoted(GString *out, const char *bytes, size_t size)
{
    append(out, "\"");
    for (size_t at = 0; at < size;) {
        size_t start = at;
        while (at < size && needs_no_escape(bytes[at]))
            at++;
        append_bytes(out, bytes + start, at - start);
        if (at < size)
            at += append_special(out, bytes + at, size - at);
    }
    append(out, "\"");
}

void json_append_string(GString *out, const char *string)
{
    if (string)
        append_quoted(out, string, strlen(string));
    else
        append(out, "null");
}

void json_append_address(GString *out, uint64_t address)
{
    append(out, "\"");
    append_address(out, address);
    append(out, "\"");
}

static void append_float(GString *out, const struct value *value)
{
    if (isfinite(value->real))
        append_real(out, value->real, !g_strcmp0(value->type_name, "float"));
    else
        json_append_string(out, isnan(value->real) ? "nan" : value->real < 0 ? "-inf" : "inf");
}

void json_append_elements(GString *out, const struct value *elements, size_t count)
{
    append(out, "[");
    for (size_t i = 0; i < count; i++) {
        if (i)
            append(out, ",");
        json_append_value(out, &elements[i]);
    }
    append(out, "]");
}

static void append_variant(GString *out, const struct value *variant)
{
    append(out, "{");
    json_append_string(out, variant->text);
    append(out, ":");
    if (variant->member_count && variant->members->name)
        json_append_members(out, variant->members, variant->member_count);
    else if (variant->member_count == 1)
        json_append_value(out, variant->members);
    else
        json_append_elements(out, variant->members, variant->member_count);
    append(out, "}");
}

static bool is_cut(const struct value *value)
{
    for (size_t i = 0; i < value->member_count; i++) {
        if (is_cut(&value->members[i]))
            return true;
    }
    return value->cut;
}

void json_append_cut_names(GString *out, const struct value *values, size_t count, const struct value *results,
                           size_t result_count)
{
    bool any = false;
    for (size_t i = 0; i < count + result_count; i++) {
        const struct value *value = i < count ? &values[i] : &results[i - count];
        if (!is_cut(value))
            continue;
        append(out, any ? "," : ",\"cut\":[");
        json_append_string(out, value->name ?: "retval");
        any = true;
    }
    if (any)
        append(out, "]");
}

void json_append_value(GString *out, const struct value *value)
{
    switch (value ? value->kind : VALUE_UNAVAILABLE) {
    case VALUE_UNAVAILABLE:
        append(out, "null");
        break;
    case VALUE_SIGNED:
    case VALUE_WORD:
        append_signed(out, value->integer);
        break;
    case VALUE_UNSIGNED:
        append_unsigned(out, value->bits);
        break;
    case VALUE_BOOL:
        append(out, value->bits ? "true" : "false");
        break;
    case VALUE_FLOAT:
        append_float(out, value);
        break;
    case VALUE_POINTER:
        json_append_address(out, value->bits);
        break;
    case VALUE_ENUM:
        json_append_string(out, value->text);
        break;
    case VALUE_STRING:
        append_quoted(out, value->text, value->length);
        break;
    case VALUE_STRUCT:
        json_append_members(out, value->members, value->member_count);
        break;
    case VALUE_ARRAY:
        json_append_elements(out, value->members, value->member_count);
        break;
    case VALUE_BYTES:
        append(out, "\"");
        append_hex(out, value->text, value->length, "");
        append(out, "\"");
        break;
    case VALUE_VARIANT:
        append_variant(out, value);
        break;
    }
}

void json_append_members(GString *out, const struct value *members, size_t count)
{
    append(out, "{");
    for (size_t i = 0; i < count; i++) {
        if (i)
            append(out, ",");
        if (members[i].name && *members[i].name) {
            json_append_string(out, members[i].name);
        } else {
            /* Keys must differ, so an anonymous member goes by its position. */
            append(out, "\"#");
            append_unsigned(out, i);
            append(out, "\"");
        }
        append(out, ":");
        json_append_value(out, &members[i]);
    }
    append(out, "}");
}

static void append_frame(GString *out, const struct frame *frame)
{
    append(out, "{\"function\":");
    json_append_string(out, frame->function);
    json_append_string(json_key(out, "module"), frame->module->name);
    json_append_address(json_key(out, "address"), frame->address);
    if (frame->file) {
        json_append_string(json_key(out, "file"), frame->file);
        append_unsigned(json_key(out, "line"), frame->line);
    }
    if (frame->kind != FRAME_NATIVE)
        json_append_string(json_key(out, "kind"), frame_kind_name(frame->kind));
    if (frame->language)
        json_append_string(json_key(out, "language"), language_name(frame->language));
    if (frame->inlined)
        append(json_key(out, "inlined"), "true");
    append(out, "}");
}

void json_append_stack(GString *out, const struct stack *stack)
{
    append(out, "[");
    for (; stack; stack = stack->caller) {
        append_frame(out, stack->frame);
        if (stack->caller)
            append(out, ",");
    }
    append(out, "]");
}

void json_append_thread(GString *out, const struct event_thread *thread)
{
    append_signed(json_key(out, "pid"), thread->pid);
    append_signed(json_key(out, "tid"), thread->tid);
    json_append_string(json_key(out, "comm"), thread->comm);
}
