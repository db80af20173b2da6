#include "cli/command.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum {
    FIRST_LONG_ONLY = 256,
    HELP_COLUMN = 26,
    MAX_SECONDS = 1000000000,
};

bool option_flag(const char *text G_GNUC_UNUSED, void *destination, GError **error G_GNUC_UNUSED)
{
    *(bool *)destination = true;
    return true;
}

bool option_string(const char *text, void *destination, GError **error G_GNUC_UNUSED)
{
    *(const char **)destination = text;
    return true;
}

bool option_strings(const char *text, void *destination, GError **error G_GNUC_UNUSED)
{
    GPtrArray **strings = destination;
    if (!*strings)
        *strings = g_ptr_array_new();
    g_ptr_array_add(*strings, (void *)text);
    return true;
}

bool option_count(const char *text, void *destination, GError **error)
{
    guint64 number;
    if (!g_ascii_string_to_unsigned(text, 10, 1, G_MAXINT, &number, NULL))
        return fail(error, STATUS_USAGE, "'%s' is not a whole number from 1 to %d", text, G_MAXINT);
    *(unsigned *)destination = number;
    return true;
}

bool option_ids(const char *text, void *destination, GError **error)
{
    GArray **ids = destination;
    if (!*ids)
        *ids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    unsigned before = (*ids)->len;
    /* White space separates too, so that the output of pidof and pgrep can be passed as it is. */
    g_auto(GStrv) words = g_strsplit_set(text, ", \t\r\n", -1);
    for (char **word = words; *word; word++) {
        unsigned id;
        if (!**word)
            continue;
        if (!option_count(*word, &id, error))
            return false;
        g_array_append_val(*ids, id);
    }
    return (*ids)->len > before || fail(error, STATUS_USAGE, "'%s' holds no id", text);
}

bool option_seconds(const char *text, void *destination, GError **error)
{
    char *end;
    double seconds = g_ascii_strtod(text, &end);
    if (end == text || (*end && strcmp(end, "s") != 0) || !(seconds >= 1e-9 && seconds <= MAX_SECONDS))
        return fail(error, STATUS_USAGE, "'%s' is not a number of seconds above 0", text);
    *(uint64_t *)destination = llround(seconds * NS_PER_SECOND);
    return true;
}

bool option_size(const char *text, void *destination, GError **error)
{
    static const char units[] = "KMG";
    char *end;
    guint64 number = g_ascii_strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, g_ascii_toupper(*end)) : NULL;
    const char *rest = unit ? end + 1 : end;
    bool ends_well = !*rest || !g_ascii_strcasecmp(rest, "B") || (unit && !g_ascii_strcasecmp(rest, "iB"));
    if (!g_ascii_isdigit(*text) || !ends_well || !number || number > G_MAXUINT32)
        return fail(error, STATUS_USAGE, "'%s' is not a size such as 4096, 64K or 8M", text);
    *(size_t *)destination = number << (unit ? 10 * (unit - units + 1) : 0);
    return true;
}

static int argument_rule(const struct option_spec *option)
{
    if (!option->argument)
        return no_argument;
    return g_str_has_prefix(option->argument, "[=") ? optional_argument : required_argument;
}

static void print_help(const struct command *command, const struct option_spec *options)
{
    printf("usage: snag %s [OPTION]... %s\n\n%c%s.\n\noptions:\n", command->name, command->arguments,
           g_ascii_toupper(command->summary[0]), command->summary + 1);
    for (const struct option_spec *option = options; option->name; option++) {
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s%s%s", option->name, argument_rule(option) == optional_argument ? "" : " ",
                        option->argument ? option->argument : "");
        printf("%*s %s\n", MAX(HELP_COLUMN - width, 0), "", option->help);
    }
    printf("\n%s", command->details);
}

static int option_value(const struct option_spec *options, const struct option_spec *option)
{
    return option->letter ? option->letter : FIRST_LONG_ONLY + (int)(option - options);
}

static bool apply_option(const struct option_spec *options, int value, GError **error)
{
    const struct option_spec *option = options;
    while (option_value(options, option) != value)
        option++;
    if (option->parse(optarg, option->destination, error))
        return true;
    g_prefix_error(error, "--%s: ", option->name);
    (*error)->code = STATUS_USAGE;
    return false;
}

static bool refuse_option(const struct command *command, int value, const char *word, GError **error)
{
    const char letter[] = {'-', (char)optopt, 0};
    const char *name = g_str_has_prefix(word, "--") || !optopt ? word : letter;
    return fail(error, STATUS_USAGE, "%s %s; see snag %s --help",
                value == ':' ? "an argument must follow" : "unknown option", name, command->name);
}

bool command_parse(const struct command *command, const struct option_spec *options, int argc, char **argv,
                   struct operands *operands, GError **error)
{
    g_autoptr(GString) letters = g_string_new(":h");
    g_autoptr(GArray) words = g_array_new(TRUE, TRUE, sizeof(struct option));
    g_array_append_vals(words, &(struct option){"help", no_argument, NULL, 'h'}, 1);
    for (const struct option_spec *option = options; option->name; option++) {
        struct option word = {option->name, argument_rule(option), NULL, option_value(options, option)};
        g_array_append_val(words, word);
        if (option->letter)
            g_string_append_printf(letters, "%c%s", option->letter, option->argument ? ":" : "");
    }

    int own_count = 1;
    while (own_count < argc && strcmp(argv[own_count], "--") != 0)
        own_count++;
    *operands = (struct operands){.command = own_count < argc ? argv + own_count + 1 : NULL};
    if (operands->command && !*operands->command)
        return fail(error, STATUS_USAGE, "a command must follow --");

    optind = 0;
    for (int value; (value = getopt_long(own_count, argv, letters->str, (struct option *)words->data, NULL)) != -1;) {
        if (value == 'h') {
            print_help(command, options);
            exit(EXIT_SUCCESS);
        }
        if (value == '?' || value == ':')
            return refuse_option(command, value, argv[optind - 1], error);
        if (!apply_option(options, value, error))
            return false;
    }
    operands->words = argv + optind;
    operands->count = own_count - optind;
    return true;
}
