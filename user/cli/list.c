/* snag list: what the planner makes of each function and USDT probe, without attaching anything. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/list_events.h"
#include "cli/target_files.h"
#include "output/file.h"
#include "output/json.h"
#include "symbols/function.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

struct listing {
    struct output_file *file;
    bool as_json;
    bool has_pattern;
    size_t rows;
};

struct row {
    struct binary *binary;
    enum probe_kind kind;
    const char *name;
    uint64_t address;
    bool is_cheap, is_cheap_with_values;
    unsigned inlined_sites; /* if any, the row stands for all of them */
    const char *refusal;
};

static const struct symbol *symbol_of(const struct row *row)
{
    return row->kind == PROBE_USDT || row->inlined_sites ? NULL : binary_function_at(row->binary, row->address);
}

/* From the debug information, or else from a C++ name; for a USDT probe, its operands. Caller frees. */
static char *signature_of(const struct row *row)
{
    size_t count = 0;
    const struct usdt_note *notes = row->kind == PROBE_USDT ? binary_usdt_notes(row->binary, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (notes[i].address == row->address)
            return g_strdup(notes[i].arguments);
    }
    const struct symbol *symbol = symbol_of(row);
    if (!symbol)
        return NULL;
    char *signature = function_signature(row->binary, symbol->address);
    return !signature && name_is_mangled(symbol->name) ? name_with_parameters(symbol->name) : signature;
}

static const char *cost_of(const struct row *row)
{
    if (row->refusal)
        return "refused";
    return row->is_cheap_with_values ? "cheap" : row->is_cheap ? "count" : "slow";
}

static void append_text(GString *out, const struct row *row, const char *signature)
{
    g_string_append_printf(out, "%-8s%s", cost_of(row), row->kind == PROBE_USDT ? "usdt:" : "");
    text_append_printable(out, target_file_link_name(row->binary) ?: binary_name(row->binary), -1);
    g_string_append_c(out, ':');
    text_append_printable(out, row->name, -1);
    const struct symbol *symbol = symbol_of(row);
    const char *detail = row->refusal ?: signature ?: symbol && !strstr(row->name, symbol->name) ? symbol->name : NULL;
    if (row->inlined_sites) {
        g_string_append_printf(out, "  inlined at %u %s", row->inlined_sites,
                               row->inlined_sites > 1 ? "sites" : "site");
    } else if (detail && *detail) {
        g_string_append(out, "  ");
        text_append_printable(out, detail, -1);
    }
    g_string_append_c(out, '\n');
}

static void append_json(GString *out, const struct row *row, const char *signature)
{
    const struct symbol *symbol = symbol_of(row);
    json_begin_event(out, row->kind == PROBE_USDT ? "usdt" : row->kind == PROBE_LINE ? "line" : "function");
    json_append_string(json_key(out, "module"), target_file_link_name(row->binary) ?: binary_name(row->binary));
    json_append_string(json_key(out, "function"), row->name);
    json_append_string(json_key(out, "symbol"), symbol ? symbol->name : NULL);
    json_append_address(json_key(out, "address"), row->address);
    json_append_string(json_key(out, "signature"), signature);
    g_string_append(json_key(out, "exported"), symbol && symbol->is_exported ? "true" : "false");
    g_string_append(json_key(out, "cheap"), row->is_cheap ? "true" : "false");
    g_string_append(json_key(out, "cheap_with_arguments"), row->is_cheap_with_values ? "true" : "false");
    g_string_append_printf(json_key(out, "inlined_sites"), "%u", row->inlined_sites);
    json_append_string(json_key(out, "refused"), row->refusal);
    json_end_event(out);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return strcmp(a->name, b->name) ?: (a->inlined_sites > 0) - (b->inlined_sites > 0);
}

static GHashTable *cheap_origins(const struct plan *plan)
{
    GHashTable *origins = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < plan->sites->len; i++) {
        const struct site *site = &g_array_index(plan->sites, struct site, i);
        if (site->role == SITE_ENTRY && site->is_cheap)
            g_hash_table_add(origins, GSIZE_TO_POINTER(site->origin));
    }
    return origins;
}

static GArray *rows_of(enum probe_kind kind, const struct plan *counting, const struct plan *with_values)
{
    GArray *rows = g_array_new(false, false, sizeof(struct row));
    g_autoptr(GHashTable) cheap = cheap_origins(with_values);
    g_autofree struct row *inlined = g_new0(struct row, counting->functions->len);
    for (unsigned i = 0; i < counting->sites->len; i++) {
        const struct site *site = &g_array_index(counting->sites, struct site, i);
        struct row row = {counting->binary, kind, site->function->name, site->origin, .is_cheap = site->is_cheap};
        struct row *copies = &inlined[site->function->index];
        if (site->is_inlined) {
            row.inlined_sites = site->function->inlined_sites;
            row.is_cheap &= !copies->name || copies->is_cheap;
            row.is_cheap_with_values = row.is_cheap;
            *copies = row;
        } else if (site->role == SITE_ENTRY) {
            row.is_cheap_with_values = g_hash_table_contains(cheap, GSIZE_TO_POINTER(site->origin));
            g_array_append_val(rows, row);
        }
    }
    for (unsigned i = 0; i < counting->functions->len; i++)
        g_array_append_vals(rows, &inlined[i], inlined[i].name != NULL);
    for (unsigned i = 0; i < counting->refused->len; i++) {
        const struct refusal *refusal = &g_array_index(counting->refused, struct refusal, i);
        struct row row = {counting->binary, kind, refusal->name, refusal->address, .refusal = refusal->reason};
        g_array_append_val(rows, row);
    }
    g_array_sort(rows, compare_rows);
    return rows;
}

static bool list_spec(struct listing *listing, const struct probe_spec *spec, struct binary *binary, GError **error)
{
    struct plan_options options = {.no_inlines = !listing->has_pattern};
    auto_ptr(plan) counting = plan_probe(spec, binary, &options, error);
    options = (struct plan_options){.values = true, .no_inlines = true};
    auto_ptr(plan) with_values = counting ? plan_probe(spec, binary, &options, NULL) : NULL;
    if (!counting)
        return false;
    g_autoptr(GArray) rows = rows_of(spec->kind, counting, with_values ?: counting);
    for (unsigned i = 0; i < rows->len; i++) {
        const struct row *row = &g_array_index(rows, struct row, i);
        g_autofree char *signature = signature_of(row);
        (listing->as_json ? append_json : append_text)(listing->file->buffer, row, signature);
        output_file_spill(listing->file);
    }
    for (unsigned i = 0; i < counting->notices->len; i++)
        log_note("%s", (const char *)counting->notices->pdata[i]);
    listing->rows += rows->len;
    return output_file_flush(listing->file, error);
}

static bool is_covered(const struct probe_spec *spec, struct binary *binary)
{
    struct stat named, mapped;
    if (!probe_spec_names_path(spec))
        return probe_spec_covers(spec, binary, target_file_link_name(binary));
    return strcmp(spec->module, binary_path(binary)) == 0 ||
           (stat(spec->module, &named) == 0 && fstat(binary_fd(binary), &mapped) == 0 &&
            named.st_dev == mapped.st_dev && named.st_ino == mapped.st_ino);
}

static bool list_files(struct listing *listing, const struct probe_spec *spec, GPtrArray *files, GError **error)
{
    struct probe_spec as_usdt = {.kind = PROBE_USDT, .text = spec->text, .provider = "*", .name = spec->name};
    for (unsigned i = 0; i < files->len; i++) {
        if (!is_covered(spec, files->pdata[i]))
            continue;
        if (!list_spec(listing, spec, files->pdata[i], error) ||
            (spec->kind == PROBE_FUNCTION && !list_spec(listing, &as_usdt, files->pdata[i], error)))
            return false;
    }
    if (listing->rows)
        return true;
    if (!listing->has_pattern)
        return fail(error, STATUS_NOT_FOUND, "there are no function symbols to list: install the debug symbols");
    g_autofree char *nearest = probe_nearest_names(spec, (struct binary *const *)files->pdata, files->len);
    return fail(error, STATUS_NOT_FOUND, "nothing matches '%s'; %s%s", spec->text,
                nearest ? "the nearest names are " : "without a pattern, snag list shows all there is", nearest ?: "");
}

/* "usdt:PROVIDER" is short for all of its probes. */
static struct probe_spec *parse_pattern(const char *pattern, GError **error)
{
    bool lacks_name = g_str_has_prefix(pattern, "usdt:") && !strchr(pattern + strlen("usdt:"), ':');
    g_autofree char *text = g_strconcat(pattern, lacks_name ? ":*" : "", NULL);
    auto_ptr(probe_spec) spec = probe_spec_parse(text, error);
    if (spec && spec->kind == PROBE_JIT) {
        error_set(error, STATUS_USAGE, "generated code is in no file: snag jit lists it");
        return NULL;
    }
    if (spec && spec->kind > PROBE_JIT) {
        error_set(error, STATUS_USAGE, "'%s' is in no file%s", text,
                  spec->kind >= PROBE_SYSTEM_CALL ? "; list it without a target" : ", and cannot be listed");
        return NULL;
    }
    return g_steal_pointer(&spec);
}

static GPtrArray *open_files(struct target *target, struct operands *operands, GError **error)
{
    if (target_is_given(target, operands))
        return target_check(target, operands, error) ? target_files(target, error) : NULL;
    if (operands->count == 0) {
        error_set(error, STATUS_USAGE, "nothing to list: name a file, or give -p PID or -- COMMAND");
        return NULL;
    }
    struct binary *binary = target_file_open(*operands->words++, error);
    operands->count--;
    if (!binary)
        return NULL;
    GPtrArray *files = g_ptr_array_new_with_free_func((GDestroyNotify)binary_unref);
    g_ptr_array_add(files, binary);
    return files;
}

extern const struct command list_command;

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    struct listing listing = {0};
    const struct option_spec options[] = {
        TARGET_OPTIONS(target),
        {"json", 0, NULL, option_flag, &listing.as_json, "one JSON object a line"},
        {0},
    };
    struct operands operands;
    if (!command_parse(&list_command, options, argc, argv, &operands, error))
        return EXIT_FAILURE;
    auto_ptr(probe_spec) alone = operands.count == 1 ? probe_spec_parse(operands.words[0], NULL) : NULL;
    if (alone && alone->kind >= PROBE_SYSTEM_CALL)
        return list_events(alone, listing.as_json, error) ? EXIT_SUCCESS : EXIT_FAILURE;
    g_autoptr(GPtrArray) files = open_files(&target, &operands, error);
    if (!files)
        return EXIT_FAILURE;
    if (operands.count > 1) {
        error_set(error, STATUS_USAGE, "list takes one pattern; quote it so that the shell leaves it alone");
        return EXIT_FAILURE;
    }
    listing.has_pattern = operands.count == 1;
    auto_ptr(probe_spec) spec = parse_pattern(listing.has_pattern ? operands.words[0] : "*", error);
    auto_ptr(output_file) file = spec ? output_file_open(NULL, 0, error) : NULL;
    listing.file = file;
    return file && list_files(&listing, spec, files, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command list_command = {
    .name = "list",
    .arguments = "TARGET|FILE [PATTERN]",
    .summary = "what can be probed",
    .details = "PATTERN is a probe, with globs. A COMMAND is not run: the list covers it and the libraries it needs.\n"
               "The first word of a line is the cost of a hit:\n"
               "  cheap    the kernel emulates the probed instruction\n"
               "  count    the same, but only where the arguments are not read\n"
               "  slow     the kernel single-steps it, which before Linux 6.18 can cost ten times as much\n"
               "  refused  it cannot be probed, for the reason given\n"
               "\n"
               "examples:\n"
               "  snag list /usr/bin/bash 'execute_*'\n"
               "  snag list -p 1234 'libc:mem*'\n"
               "  snag list 'usdt:*' -- python3\n"
               "  snag list 'tracepoint:sched_*'\n",
    .run = run,
};
