#include <stdlib.h>

#include "cli/question_options.h"
#include "dap/dap.h"

extern const struct command dap_command;

static int run(int argc, char **argv, GError **error)
{
    struct operands operands;
    if (!command_parse(&dap_command, (const struct option_spec[]){DEBUG_DIR_OPTION, RAW_OPTION, {0}}, argc, argv,
                       &operands, error))
        return EXIT_FAILURE;
    if (operands.count || operands.command) {
        error_set(error, STATUS_USAGE, "dap takes no target; the editor's launch or attach request names it");
        return EXIT_FAILURE;
    }
    return dap_serve(error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command dap_command = {
    .name = "dap",
    .arguments = "",
    .summary = "the debug service for editors, on stdin and stdout",
    .details = "An editor starts this, and speaks the Debug Adapter Protocol to it.\n\n"
               "  launch   program, args, cwd, env, user, stopOnEntry, follow, sourceMap\n"
               "  attach   pid, or the socket of snag serve; follow, sourceMap\n\n"
               "examples, as the editor's command for the adapter:\n"
               "  sudo -n snag dap\n"
               "  snag dap            # needs no privileges to attach to a socket\n",
    .run = run,
};
