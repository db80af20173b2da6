#include "output/format.h"

#include <string.h>

#include "output/path.h"

/* perf.data shows kernel addresses and other users' processes just as a capture does. */
static const struct format formats[] = {
    [FORMAT_TEXT] = {"text", .create = text_writer_create},
    [FORMAT_JSON] = {"json", .create = json_writer_create},
    [FORMAT_TOP] = {"top", .create = top_writer_create, .only_samples = true, .can_diff = true, .can_invert = true},
    [FORMAT_FOLDED] =
        {"folded", {".folded"}, folded_writer_create, .only_samples = true, .can_diff = true, .can_invert = true},
    [FORMAT_SVG] = {"svg", {".svg"}, svg_writer_create, .only_samples = true, .can_diff = true, .can_invert = true},
    [FORMAT_PERF] =
        {"perf", {"perf.data", ".perf"}, perf_writer_create, OUTPUT_REGULAR | OUTPUT_PRIVATE, .only_samples = true},
    [FORMAT_SCRIPT] = {"script", .create = script_writer_create, .only_samples = true},
    [FORMAT_PPROF] = {"pprof", {".pb.gz", ".pprof"}, pprof_writer_create, OUTPUT_BINARY, .only_samples = true},
    [FORMAT_TRACE] = {"trace", {".trace.json"}, .create = trace_writer_create},
    [FORMAT_SPEEDSCOPE] =
        {"speedscope", {".speedscope.json"}, speedscope_writer_create, .only_samples = true, .can_invert = true},
    [FORMAT_HTML] = {"html", {".html", ".htm"}, page_writer_create, .only_samples = true, .can_invert = true},
    [FORMAT_CAPTURE] = {"capture", .create = capture_writer_create,
                        .file_flags = OUTPUT_BINARY | OUTPUT_PRIVATE | OUTPUT_KEEP_OLD},
};

const struct format *format_of(enum output_format format)
{
    return &formats[format];
}

bool output_format_of_name(const char *name, enum output_format *format, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (!strcmp(name, formats[i].name)) {
            *format = i;
            return true;
        }
        g_string_append_printf(names, "%s%s", i ? ", " : "", formats[i].name);
    }
    return fail(error, STATUS_USAGE, "'%s' is not a format; the formats are %s", name, names->str);
}

/* The ending of `path` that asks for the format, or NULL. */
static const char *find_ending(const char *path, const struct format *format)
{
    size_t length = strlen(path);
    for (const char *const *ending = format->endings; *ending; ending++) {
        if (length >= strlen(*ending) && !g_ascii_strcasecmp(path + length - strlen(*ending), *ending))
            return path + length - strlen(*ending);
    }
    return NULL;
}

enum output_format output_format_of_path(const char *path, enum output_format otherwise)
{
    for (size_t i = 0; path && i < G_N_ELEMENTS(formats); i++) {
        if (find_ending(path, &formats[i]))
            return i;
    }
    return otherwise;
}

const char *format_ending_of_path(const char *path)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        const char *ending = find_ending(path, &formats[i]);
        if (ending && *ending == '.')
            return ending;
    }
    const char *dot = strrchr(output_path_name(path), '.');
    return dot ? dot : path + strlen(path);
}
