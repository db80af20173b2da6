#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "engine/support.h"

extern const struct command check_command;

static void print_support(const struct support *support, bool as_json)
{
    if (!as_json) {
        printf("%-21s %s%s\n", support->name, support->works ? "yes" : "no: ", support->works ? "" : support->detail);
        return;
    }
    json_t *line = json_pack("{s:s, s:s, s:b, s:b, s:s?}", "event", "check", "name", support->name, "ok",
                             support->works, "essential", support->is_essential, "detail", support->detail);
    json_dumpf(line, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(line);
}

static int run(int argc, char **argv, GError **error)
{
    bool as_json = false;
    const struct option_spec specs[] = {{"json", 0, NULL, option_flag, &as_json, "one JSON object a line"}, {0}};
    struct operands operands;
    if (!command_parse(&check_command, specs, argc, argv, &operands, error))
        return EXIT_FAILURE;
    if (operands.count || operands.command) {
        error_set(error, STATUS_USAGE, "snag check takes no arguments");
        return EXIT_FAILURE;
    }
    g_autoptr(GArray) results = support_check();
    for (size_t i = 0; i < results->len; i++) {
        const struct support *support = &g_array_index(results, struct support, i);
        print_support(support, as_json);
        if (support->is_essential && !support->works && !*error)
            error_set(error, STATUS_UNAVAILABLE, "%s", support->detail);
    }
    return EXIT_SUCCESS;
}

const struct command check_command = {
    .name = "check",
    .arguments = "",
    .summary = "what this kernel and these privileges allow",
    .details = "The exit status is 1 if snag cannot trace here.\n\nexamples:\n  sudo snag check\n",
    .run = run,
};
