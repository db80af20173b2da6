/* A type with its members, as C would define it. */
#include "symbols/dies.h"
#include "symbols/type.h"

enum {
    MAX_NESTING = 8,
    MAX_TEXT = 1 << 20,
    INDENT = 4,
};

static void define(GString *out, const struct type *type, int depth);

static void define_enum(GString *out, const struct type *type)
{
    g_string_append(out, " {");
    for (size_t i = 0; i < type->count && out->len < MAX_TEXT; i++) {
        const struct enumerator *one = &type->enumerators[i];
        g_string_append_printf(out, "%s%s", i ? ", " : "", one->name);
        if (one->value != (i ? one[-1].value + 1 : 0))
            g_string_append_printf(out, type->is_signed ? " = %" G_GINT64_FORMAT : " = %" G_GUINT64_FORMAT, one->value);
    }
    g_string_append_c(out, '}');
}

/* The name goes where C has it: "char name[8]", "int (*name)(void)". */
static void declare_member(GString *out, const struct member *member)
{
    const char *type = member->type->name ?: "?", *function = strstr(type, "(*");
    size_t split = strlen(type);
    if (function)
        split = function - type + 1 + strspn(function + 1, "*");
    else if (member->type->kind == TYPE_ARRAY && *type != '[')
        split = strcspn(type, "[");
    g_string_append_printf(out, "%.*s%s%s%s", (int)split, type, split && type[split - 1] == '*' ? "" : " ",
                           member->name, type + split);
}

static void define_members(GString *out, const struct type *type, int depth)
{
    g_string_append(out, " {\n");
    for (const struct member *member = type->members; member < type->members + type->count && out->len < MAX_TEXT;
         member++) {
        g_string_append_printf(out, "%*s", (depth + 1) * INDENT, "");
        if (member->is_base)
            g_string_append(out, member->type->name ?: "?");
        else if (member->name)
            declare_member(out, member);
        else
            define(out, member->type, depth + 1);
        if (member->bit_size)
            g_string_append_printf(out, " : %u", member->bit_size);
        g_string_append_printf(out, "; /* %sat %" G_GUINT64_FORMAT " */\n", member->is_base ? "a base, " : "",
                               member->offset);
    }
    g_string_append_printf(out, "%*s%s}", depth * INDENT, "", out->len < MAX_TEXT ? "" : "...");
}

static void define(GString *out, const struct type *type, int depth)
{
    size_t stars = 0;
    const struct type *inner = type;
    for (; inner->kind == TYPE_POINTER && !inner->is_reference && stars < MAX_NESTING; stars++)
        inner = type_target(inner);
    bool has_members = inner->kind == TYPE_STRUCT && !inner->has_variants && depth < MAX_NESTING;
    const char *name = (has_members || inner->kind == TYPE_ENUM ? inner : type)->name ?: "?";
    g_string_append_len(out, name, g_str_has_suffix(name, " {...}") ? (gssize)(strlen(name) - strlen(" {...}")) : -1);
    if (has_members)
        define_members(out, inner, depth);
    else if (inner->kind == TYPE_ENUM)
        define_enum(out, inner);
    else
        return;
    g_string_append_printf(out, "%s%.*s", stars ? " " : "", (int)stars, "********");
}

char *type_definition(const struct type *type)
{
    GString *out = g_string_new(NULL);
    define(out, type, 0);
    return g_string_free(out, false);
}
