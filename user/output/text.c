#include "output/text.h"

#include "output/names.h"

/* A register of unknown type that is further than this from zero is more likely an address than a number. */
#define LARGEST_DECIMAL_WORD 0xfffff

void text_set_style(GString *out, enum text_style style, bool colour)
{
    static const char *const sequences[] = {
        [STYLE_PLAIN] = "\033[0m",     [STYLE_FAINT] = "\033[2m",   [STYLE_BOLD] = "\033[1m",
        [STYLE_FUNCTION] = "\033[36m", [STYLE_KERNEL] = "\033[33m", [STYLE_JIT] = "\033[32m",
        [STYLE_WORSE] = "\033[31m",    [STYLE_BETTER] = "\033[34m",
    };
    if (colour)
        append(out, sequences[style]);
}

void text_append_function(GString *out, const char *name, enum frame_kind kind, bool colour)
{
    static const enum text_style styles[] = {
        [FRAME_NATIVE] = STYLE_FUNCTION,
        [FRAME_KERNEL] = STYLE_KERNEL,
        [FRAME_JIT] = STYLE_JIT,
        [FRAME_TRUNCATED] = STYLE_FAINT,
    };
    text_set_style(out, styles[kind], colour);
    text_append_printable(out, name, -1);
    text_set_style(out, STYLE_PLAIN, colour);
}

static void append_quoted(GString *out, const char *bytes, size_t size)
{
    append(out, "\"");
    size_t start = 0;
    for (size_t at = 0; at < size; at++) {
        if (bytes[at] == '"' || bytes[at] == '\\') {
            text_append_printable(out, bytes + start, at - start);
            append(out, "\\");
            start = at;
        }
    }
    if (size)
        text_append_printable(out, bytes + start, size - start);
    append(out, "\"");
}

static void append_list(GString *out, const struct value *values, size_t count, const char *equals)
{
    for (size_t i = 0; i < count; i++) {
        if (i)
            append(out, ", ");
        if (values[i].name && *values[i].name) {
            text_append_printable(out, values[i].name, -1);
            append(out, equals);
        }
        text_append_value(out, &values[i]);
    }
}

static void append_parts(GString *out, const struct value *value, const char *opening, const char *closing)
{
    append(out, opening);
    append_list(out, value->members, value->member_count, " = ");
    if (value->cut)
        append(out, value->member_count ? ", ..." : "...");
    append(out, closing);
}

void text_append_value(GString *out, const struct value *value)
{
    switch (value->kind) {
    case VALUE_UNAVAILABLE:
        append(out, "?");
        break;
    case VALUE_WORD:
        if (value->integer < -LARGEST_DECIMAL_WORD || value->integer > LARGEST_DECIMAL_WORD)
            append_address(out, value->bits);
        else
            append_signed(out, value->integer);
        break;
    case VALUE_SIGNED:
        append_signed(out, value->integer);
        break;
    case VALUE_UNSIGNED:
        append_unsigned(out, value->bits);
        break;
    case VALUE_BOOL:
        append(out, value->bits ? "true" : "false");
        break;
    case VALUE_FLOAT:
        append_real(out, value->real, !g_strcmp0(value->type_name, "float"));
        break;
    case VALUE_POINTER:
        append_address(out, value->bits);
        break;
    case VALUE_ENUM:
        text_append_printable(out, value->text, -1);
        break;
    case VALUE_STRING:
        append_quoted(out, value->text, value->length);
        if (value->cut)
            append(out, "...");
        break;
    case VALUE_STRUCT:
        if (value->bits) {
            append_address(out, value->bits);
            append(out, " ");
        }
        append_parts(out, value, "{", "}");
        break;
    case VALUE_ARRAY:
        append_parts(out, value, "{", "}");
        break;
    case VALUE_BYTES:
        append(out, "<");
        append_hex(out, value->text, value->length, " ");
        append(out, value->cut ? " ...>" : ">");
        break;
    case VALUE_VARIANT:
        text_append_printable(out, value->text, -1);
        append_parts(out, value, "(", ")");
        break;
    }
}

void text_append_arguments(GString *out, const struct value *arguments, size_t count)
{
    append(out, "(");
    append_list(out, arguments, count, "=");
    append(out, ")");
}

void text_append_frame(GString *out, const struct frame *frame, bool colour)
{
    text_append_function(out, frame->function, frame->kind, colour);
    if (frame->kind == FRAME_TRUNCATED)
        return;
    if (frame->file) {
        append(out, " at ");
        text_append_printable(out, frame->file, -1);
        append(out, ":");
        append_unsigned(out, frame->line);
    }
    text_set_style(out, STYLE_FAINT, colour);
    if (frame->language) {
        g_string_append_printf(out, " (%s%s)", language_name(frame->language), frame->inlined ? ", inlined" : "");
    } else if (frame->inlined) {
        append(out, " (inlined)");
    } else {
        append(out, " (");
        text_append_printable(out, frame->module->name, -1);
        append(out, " ");
        append_address(out, frame->address);
        append(out, ")");
    }
    text_set_style(out, STYLE_PLAIN, colour);
}

void text_append_stack(GString *out, const struct stack *stack, unsigned indent, bool folds, bool colour)
{
    struct stack_fold fold = {0};
    for (unsigned number = 0; stack; stack = stack->caller, number++) {
        if (folds && stack_folds_away(&fold, stack))
            continue;
        append_spaces(out, indent);
        size_t start = out->len;
        append(out, "#");
        append_unsigned(out, number);
        text_pad_right(out, start, 3);
        append(out, " ");
        text_append_frame(out, stack->frame, colour);
        append(out, "\n");
    }
}

void text_append_duration(GString *out, uint64_t ns)
{
    static const char *const units[] = {" ns", " us", " ms", " s"};
    enum {
        DIGITS_IN_A_SECOND = 9
    };
    unsigned dropped = 0;
    for (; ns >= 1000 && dropped < DIGITS_IN_A_SECOND; dropped++)
        ns = ns / 10 + (ns < 10000 && ns % 10 >= 5);
    unsigned unit = (dropped + 2) / 3;
    append_fixed_point(out, ns, unit * 3 - dropped);
    append(out, units[unit]);
}

void text_pad_right(GString *out, size_t start, size_t width)
{
    if (out->len - start < width)
        append_spaces(out, width - (out->len - start));
}

void text_pad_left(GString *out, size_t start, size_t width)
{
    size_t size = out->len - start;
    if (size >= width)
        return;
    append_spaces(out, width - size);
    memmove(out->str + start + width - size, out->str + start, size);
    memset(out->str + start, ' ', width - size);
}
