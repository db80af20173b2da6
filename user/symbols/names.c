#include "symbols/names.h"

#include <fnmatch.h>
#include <glib.h>
#include <setjmp.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1 /* or libiberty declares it against glibc */
#include <libiberty/demangle.h>

enum {
    /* Mangled names refer back to their own parts, so a short one can stand for gigabytes. */
    MAX_DEMANGLED_BYTES = 16 << 10
};

/* What gcc and LLVM append, each with a number or without. */
static const struct {
    const char *text;
    enum name_part part;
    bool needs_number;
} suffixes[] = {
    {".cold", PART_COLD, false},        {".__part", PART_COLD, true},     {".part", PART_SPLIT, true},
    {".isra", PART_CLONE, true},        {".constprop", PART_CLONE, true}, {".clone", PART_CLONE, true},
    {".argprom", PART_CLONE, false},    {".argelim", PART_CLONE, false},  {".specialized", PART_CLONE, true},
    {".lto_priv", PART_WHOLE, true},    {".llvm", PART_WHOLE, true},      {".__uniq", PART_WHOLE, true},
    {".localalias", PART_WHOLE, false},
};

static bool strip_suffix(const char *name, size_t *length, enum name_part *part)
{
    size_t end = *length;
    while (end && g_ascii_isdigit(name[end - 1]))
        end--;
    bool has_number = end < *length && end && name[end - 1] == '.';
    end = has_number ? end - 1 : *length;
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        size_t size = strlen(suffixes[i].text);
        if (end > size && memcmp(name + end - size, suffixes[i].text, size) == 0 &&
            (has_number || !suffixes[i].needs_number)) {
            *length = end - size;
            *part = MAX(*part, suffixes[i].part);
            return true;
        }
    }
    return false;
}

static size_t stem_length(const char *name, enum name_part *part)
{
    size_t length = strlen(name);
    *part = PART_WHOLE;
    if (memchr(name, '.', length))
        while (strip_suffix(name, &length, part))
            continue;
    return length;
}

enum name_part name_part_of(const char *linker_name)
{
    enum name_part part;
    stem_length(linker_name, &part);
    return part;
}

char *name_stem(const char *linker_name)
{
    enum name_part part;
    return g_strndup(linker_name, stem_length(linker_name, &part));
}

bool name_is_mangled(const char *linker_name)
{
    return linker_name[0] == '_' && (linker_name[1] == 'Z' || linker_name[1] == 'R');
}

unsigned name_form_rank(const char *linker_name)
{
    static const char *const marks[] = {"C1", "C2", "D0", "D1", "D2"};
    bool has_mark = false;
    for (size_t i = 0; i < G_N_ELEMENTS(marks) && g_str_has_prefix(linker_name, "_Z"); i++)
        has_mark |= strstr(linker_name, marks[i]) != NULL;
    if (!has_mark)
        return 0;
    g_autofree char *stem = name_stem(linker_name);
    enum gnu_v3_dtor_kinds destructor = is_gnu_v3_mangled_dtor(stem);
    enum gnu_v3_ctor_kinds constructor = is_gnu_v3_mangled_ctor(stem);
    if (destructor == gnu_v3_deleting_dtor)
        return 3;
    if (destructor == gnu_v3_complete_object_dtor || constructor == gnu_v3_complete_object_ctor)
        return 2;
    return destructor || constructor;
}

struct demangling {
    GString *text;
    jmp_buf too_long;
};

static void append_piece(const char *piece, size_t size, void *user)
{
    struct demangling *demangling = user;
    if (demangling->text->len + size > MAX_DEMANGLED_BYTES)
        longjmp(demangling->too_long, 1);
    g_string_append_len(demangling->text, piece, size);
}

typedef int demangler(const char *name, int options, demangle_callbackref append, void *user);

static bool demangle_with(demangler *demangle, const char *name, int options, GString *text)
{
    struct demangling demangling = {.text = g_string_truncate(text, 0)};
    if (setjmp(demangling.too_long))
        return false;
    return demangle(name, options, append_piece, &demangling);
}

void name_erase_abi_tags(GString *text)
{
    for (const char *tag, *end; (tag = strstr(text->str, "[abi:")) && (end = strchr(tag, ']'));)
        g_string_erase(text, tag - text->str, end + 1 - tag);
}

/* Rust's newer mangling gives "<a::T>::f" for what its source and its older mangling call "a::T::f". */
static void unwrap_rust_type(GString *text)
{
    if (text->str[0] != '<' || !(g_ascii_isalpha(text->str[1]) || text->str[1] == '_'))
        return;
    size_t depth = 1, at = 1;
    for (; depth && text->str[at] && (depth > 1 || text->str[at] != ' '); at++)
        depth += (text->str[at] == '<') - (text->str[at] == '>' && text->str[at - 1] != '-');
    if (!depth)
        g_string_erase(g_string_erase(text, at - 1, 1), 0, 1);
}

/* Rust's older mangling gives "$uf6$" for a letter beyond ASCII, which libiberty leaves as it is. */
static void unescape_rust_letters(GString *text)
{
    for (const char *at = text->str; (at = strstr(at, "$u"));) {
        char *end;
        size_t start = at - text->str;
        guint64 letter = g_ascii_strtoull(at + 2, &end, 16);
        if (*end == '$' && letter > 0x7f && letter <= G_MAXUINT32 && g_unichar_isalnum(letter))
            g_string_insert_unichar(g_string_erase(text, start, end + 1 - at), start, letter);
        at = text->str + start + 1;
    }
}

/* Changes one letter where it follows F or D: `always`, or unless a number of at most one digit follows it. */
static void replace_after_f_or_d(char *text, char letter, char replacement, bool always)
{
    for (char *at = text + 1; *text && *at; at++)
        if (*at == letter && strchr("FD", at[-1]) && (always || (at[1] && at[1] != '_' && at[2] != '_')))
            *at = replacement;
}

/*
 * In Rust's newer mangling, FG and DG are followed by a number of lifetimes, and libiberty counts up to it even where
 * it prints nothing: for centuries, if the target wishes. So before a long number the G becomes a letter that is an
 * error there. Where the two were only part of an identifier, it is changed back afterwards.
 */
static bool demangle_rust(const char *name, GString *text)
{
    const char *spare = "HJVWZ";
    while (*spare && (strstr(name, (char[]){'F', *spare, 0}) || strstr(name, (char[]){'D', *spare, 0})))
        spare++;
    if (!*spare)
        return false;
    g_autofree char *harmless = g_strdup(name);
    replace_after_f_or_d(harmless, 'G', *spare, false);
    if (!demangle_with(rust_demangle_callback, harmless, 0, text))
        return false;
    replace_after_f_or_d(text->str, *spare, 'G', true);
    unwrap_rust_type(text);
    unescape_rust_letters(text);
    return true;
}

static char *readable_name(const char *linker_name, int options)
{
    g_autofree char *stem = name_stem(linker_name);
    /* Go's linker marks assembly so, and its own function table does not. */
    if (g_str_has_suffix(stem, ".abi0"))
        *strrchr(stem, '.') = '\0';
    if (!name_is_mangled(stem))
        return g_steal_pointer(&stem);
    /* Rust first: its older names are valid C++ ones too. */
    g_autoptr(GString) text = g_string_new(NULL);
    if (!demangle_rust(stem, text)) {
        /* A suffix that remains, such as .resolver, marks a different function. */
        const char *suffix = strchrnul(stem, '.');
        g_autofree char *mangled = g_strndup(stem, suffix - stem);
        if (!demangle_with(cplus_demangle_v3_callback, mangled, options, text))
            return g_steal_pointer(&stem);
        name_erase_abi_tags(text);
        g_string_append(text, suffix);
    }
    return g_strdup(text->str);
}

char *name_bare(const char *linker_name)
{
    return readable_name(linker_name, 0);
}

char *name_with_parameters(const char *linker_name)
{
    return readable_name(linker_name, DMGL_PARAMS | DMGL_RET_DROP);
}

/* "Box<int>::get<long>" becomes "Box::get", and Rust's "sum::<u8>" becomes "sum". */
static char *without_template_arguments(const char *name)
{
    GString *plain = g_string_new(NULL);
    size_t depth = 0;
    for (const char *at = name; *at; at++) {
        bool is_operator = g_str_has_suffix(plain->str, "operator") || g_str_has_suffix(plain->str, "operator<");
        if (*at == '<' && (depth || (plain->len && !is_operator))) {
            if (!depth++ && (g_str_has_suffix(plain->str, "::") || g_str_has_suffix(plain->str, " ")))
                g_string_truncate(plain, plain->len - (at[-1] == ':' ? 2 : 1));
        } else if (depth) {
            depth -= *at == '>' && at[-1] != '-';
        } else {
            g_string_append_c(plain, *at);
        }
    }
    return g_string_free(plain, false);
}

/* Names such as "operator[]" and Go's "main.(*T).f" look like globs, and still stand for themselves. */
static bool matches_as_written(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || (strpbrk(pattern, "*?[") && fnmatch(pattern, name, FNM_NOESCAPE) == 0);
}

/* Go's "main.(*Box[go.shape.int]).Put" becomes "main.(*Box).Put". */
static char *without_type_parameters(const char *name)
{
    GString *plain = g_string_new(NULL);
    size_t depth = 0;
    for (const char *at = name; *at; at++) {
        depth += *at == '[';
        if (!depth)
            g_string_append_c(plain, *at);
        depth -= depth && *at == ']';
    }
    return g_string_free(plain, false);
}

/* "Bin<int>::put<long>" becomes "Bin<int>::put". */
static char *without_last_arguments(const char *name)
{
    size_t depth = 0;
    for (size_t length = strlen(name); length > 1;) {
        length--;
        depth += name[length] == '>' && name[length - 1] != '-';
        depth -= depth && name[length] == '<';
        if (!depth)
            return name[length] == '<' ? g_strndup(name, length) : NULL;
    }
    return NULL;
}

bool name_matches(const char *pattern, const char *bare_name)
{
    if (matches_as_written(pattern, bare_name))
        return true;
    /* Only the code for a shape counts. That for one type is a wrapper, which calls it. */
    bool is_generic = strstr(bare_name, "[go.shape.") || strstr(bare_name, "[...]");
    g_autofree char *shorter = is_generic             ? without_type_parameters(bare_name)
                               : strchr(pattern, '<') ? without_last_arguments(bare_name)
                                                      : NULL;
    if (shorter && matches_as_written(pattern, shorter))
        return true;
    g_autofree char *plain = strchr(bare_name, '<') ? without_template_arguments(bare_name) : NULL;
    return plain && matches_as_written(pattern, plain);
}
