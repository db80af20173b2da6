#include "probe/spec.h"

#include <fnmatch.h>
#include <string.h>

#define SYNTAX "[MODULE:]FUNCTION, [MODULE:]FILE:LINE, or another form that snag trace --help lists"

static const char *const prefixes[] = {
    [PROBE_JIT] = "jit:",
    [PROBE_PYTHON] = "py:",
    [PROBE_WATCH] = "watch:",
    [PROBE_ACCESS_WATCH] = "rwatch:",
    [PROBE_SYSTEM_CALL] = "syscall:",
    [PROBE_SIGNAL] = "signal:",
    [PROBE_TRACEPOINT] = "tracepoint:",
};

/* Other tracers' kinds of probe, which would pass for modules that have yet to be loaded. */
static const char *const foreign_kinds[] = {"kprobe", "kretprobe", "kfunc",     "kretfunc",      "fentry",
                                            "fexit",  "uprobe",    "uretprobe", "rawtracepoint", NULL};

/* The word `if`, with white space before it and white space, a bracket or nothing after it. */
static const char *find_if(const char *text)
{
    for (const char *at = text; (at = strstr(at, "if")); at += 2) {
        if (at > text && g_ascii_isspace(at[-1]) && (!at[2] || at[2] == '(' || g_ascii_isspace(at[2])))
            return at;
    }
    return NULL;
}

/* Splits at single colons. Those of `ns::f` and of `[[:upper:]]*` belong to the name. */
static GPtrArray *split_fields(const char *text)
{
    GPtrArray *fields = g_ptr_array_new_with_free_func(g_free);
    const char *start = text;
    unsigned brackets = 0;
    for (const char *at = text; *at; at++) {
        if (*at == '[') {
            brackets++;
        } else if (*at == ']' && brackets) {
            brackets--;
        } else if (at[0] == ':' && at[1] == ':') {
            at++;
        } else if (*at == ':' && !brackets) {
            g_ptr_array_add(fields, g_strstrip(g_strndup(start, at - start)));
            start = at + 1;
        }
    }
    g_ptr_array_add(fields, g_strstrip(g_strdup(start)));
    return fields;
}

static char *take_last(GPtrArray *fields)
{
    return fields->len ? g_ptr_array_steal_index(fields, fields->len - 1) : NULL;
}

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

/* Leaves the fields of the module, of which a path may have several. */
static bool take_place(struct probe_spec *spec, GPtrArray *fields, GError **error)
{
    if (fields->len > 1 && strcmp(fields->pdata[0], "usdt") == 0) {
        if (fields->len < 3)
            return fail(error, STATUS_USAGE, "probe '%s' lacks a part: write usdt:[MODULE:]PROVIDER:NAME", spec->text);
        g_ptr_array_remove_index(fields, 0);
        spec->kind = PROBE_USDT;
        spec->name = take_last(fields);
        spec->provider = take_last(fields);
    } else if (fields->len > 1 && is_number(fields->pdata[fields->len - 1])) {
        g_autofree char *number = take_last(fields);
        guint64 line;
        if (!g_ascii_string_to_unsigned(number, 10, 1, INT32_MAX, &line, NULL))
            return fail(error, STATUS_USAGE, "probe '%s' has no such line: lines run from 1 to %d", spec->text,
                        INT32_MAX);
        spec->kind = PROBE_LINE;
        spec->line = line;
        spec->name = take_last(fields);
    } else {
        spec->name = take_last(fields);
    }
    return true;
}

static bool parse_place(struct probe_spec *spec, GError **error)
{
    /* Runtimes put colons into names: "JS:*main app.js:1:1". */
    for (enum probe_kind kind = PROBE_JIT; kind < G_N_ELEMENTS(prefixes); kind++) {
        const char *rest = g_str_has_prefix(spec->text, prefixes[kind]) ? spec->text + strlen(prefixes[kind]) : "";
        if (*rest && *rest != ':') {
            spec->kind = kind;
            spec->name = g_strstrip(g_strdup(rest));
            return true;
        }
    }
    g_autoptr(GPtrArray) fields = split_fields(spec->text);
    for (unsigned i = 0; i < fields->len; i++) {
        if (!*(const char *)fields->pdata[i])
            return fail(error, STATUS_USAGE, "probe '%s' has an empty part: write " SYNTAX, spec->text);
    }
    if (fields->len > 1 && g_strv_contains(foreign_kinds, fields->pdata[0]))
        return fail(error, STATUS_USAGE, "snag has no %s: probes; write " SYNTAX, (const char *)fields->pdata[0]);
    if (!take_place(spec, fields, error))
        return false;
    if (fields->len > 1 && !strchr(fields->pdata[0], '/'))
        return fail(error, STATUS_USAGE, "probe '%s' has too many parts: write " SYNTAX, spec->text);
    if (fields->len) {
        g_ptr_array_add(fields, NULL);
        spec->module = g_strjoinv(":", (char **)fields->pdata);
    }
    return true;
}

static bool parse_condition(struct probe_spec *spec, const char *text, GError **error)
{
    g_autofree char *condition = g_strstrip(g_strdup(text));
    if (!*condition)
        return fail(error, STATUS_USAGE, "probe '%s' has no condition after 'if': add one, or drop the word",
                    spec->text);
    spec->condition = expr_parse(condition, error);
    return spec->condition != NULL;
}

struct probe_spec *probe_spec_parse(const char *text, GError **error)
{
    auto_ptr(probe_spec) spec = g_new0(struct probe_spec, 1);
    const char *keyword = find_if(text);
    spec->text = g_strstrip(keyword ? g_strndup(text, keyword - text) : g_strdup(text));
    if (!parse_place(spec, error) || (keyword && !parse_condition(spec, keyword + 2, error)))
        return NULL;
    return g_steal_pointer(&spec);
}

void probe_spec_destroy(struct probe_spec *spec)
{
    if (spec->condition)
        expr_destroy(spec->condition);
    g_free(spec->text);
    g_free(spec->module);
    g_free(spec->name);
    g_free(spec->provider);
    g_free(spec);
}

bool probe_spec_names_path(const struct probe_spec *spec)
{
    return spec->module && strchr(spec->module, '/');
}

/* "libc" and "libc.so" stand for libc.so.6 and libc-2.31.so, and "python3" for python3.11; none for libc-client.so. */
static bool module_matches(const char *module, const char *name)
{
    for (const char *rest = name;; rest++) {
        bool may_end = !*rest || g_str_has_prefix(rest, ".so") || (strchr(".-", *rest) && g_ascii_isdigit(rest[1]));
        g_autofree char *start = may_end ? g_strndup(name, rest - name) : NULL;
        if (start && (g_str_equal(module, start) || fnmatch(module, start, FNM_NOESCAPE) == 0))
            return true;
        if (!*rest)
            return false;
    }
}

bool probe_spec_covers(const struct probe_spec *spec, struct binary *binary, const char *link_name)
{
    if (!spec->module || module_matches(spec->module, binary_name(binary)) ||
        (link_name && module_matches(spec->module, link_name)))
        return true;
    const char *soname = binary_soname(binary);
    return soname && module_matches(spec->module, soname);
}
