#include "tests/unit/symbols/support.h"

#include <fcntl.h>

#include "symbols/names.h"

void enter_folder(void)
{
    g_autofree char *fixtures = g_canonicalize_filename("tests/fixtures/symbols", NULL);
    g_setenv("FIXTURES", fixtures, true);
    g_unsetenv("DEBUGINFOD_URLS");
    enter_temporary_folder();
}

const char *shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *command = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *output = NULL, *errors = NULL;
    int status = -1;
    g_spawn_sync(NULL, (char *[]){"/bin/sh", "-ec", command, NULL}, NULL, 0, NULL, NULL, &output, &errors, &status,
                 NULL);
    cr_assert_eq(status, 0, "%s: %s", command, errors);
    return g_intern_string(output);
}

struct binary *open_binary(const char *path)
{
    g_autoptr(GError) error = NULL;
    struct binary *binary = binary_open(open(path, O_RDONLY | O_CLOEXEC), path, -1, &error);
    cr_assert(binary, "%s", error ? error->message : "");
    return binary;
}

uint64_t nm_address(const char *path, const char *name)
{
    return strtoull(shell("nm %s | grep ' %s$'", path, name), NULL, 16);
}

uint32_t marked_line(const char *fixture, const char *mark)
{
    return strtoul(shell("grep -nF '%s' \"$FIXTURES\"/%s", mark, fixture), NULL, 10);
}

const char *name_at(struct binary *binary, uint64_t address)
{
    size_t count;
    return source_frames_at(binary, address, false, &count)->function;
}

const struct symbol *symbol_named(struct binary *binary, const char *bare_name)
{
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = name_bare(symbols[i].name);
        if (strcmp(name, bare_name) == 0)
            return &symbols[i];
    }
    return NULL;
}

const char *frames_of_depth(struct binary *binary, const char *function, size_t depth)
{
    const struct symbol *symbol = symbol_named(binary, function);
    for (uint64_t offset = 0; symbol && offset < symbol->size; offset++) {
        size_t count;
        const struct source_frame *frames = source_frames_at(binary, symbol->address + offset, true, &count);
        if (count != depth)
            continue;
        g_autoptr(GString) text = g_string_new(frames->function);
        for (size_t i = 1; i < count; i++)
            g_string_append_printf(text, " < %s", frames[i].function);
        return g_intern_string(text->str);
    }
    return "";
}

size_t count_inlined(struct binary *binary, const char *pattern)
{
    g_autoptr(GArray) copies = source_inlined_copies(binary, pattern);
    return copies->len;
}
