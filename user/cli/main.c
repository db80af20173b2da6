#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/command.h"

#define COMMAND(name) extern const struct command name##_command;
#include "cli/commands.def"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "cli/commands.def"
#undef COMMAND
    NULL,
};

enum {
    EXIT_USAGE = 2
};

static void print_usage(FILE *out)
{
    fputs("snag traces, profiles and stops live processes.\n\n", out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  snag %-7s %-26s %s\n", (*command)->name, (*command)->arguments, (*command)->summary);
    fputs("\nTARGET is -p PID[,PID], -t TID, --cgroup PATH, -a, or -- COMMAND ARG...\n"
          "snag COMMAND --help has the options, and examples.\n",
          out);
}

static int run(int argc, char **argv, GError **error)
{
    const char *name = argv[0];
    if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(name, "--version")) {
        puts("snag " SNAG_VERSION);
        return EXIT_SUCCESS;
    }
    for (const struct command *const *command = commands; *command; command++) {
        if (!strcmp(name, (*command)->name))
            return (*command)->run(argc, argv, error);
    }
    error_set(error, STATUS_USAGE, "unknown command '%s'; snag --help lists them", name);
    return EXIT_USAGE;
}

static void ignore_signal(int number G_GNUC_UNUSED)
{
}

/* Writing then fails with an error. A handler, unlike SIG_IGN, is not inherited by a launched command. */
static void survive(int number)
{
    struct sigaction before;
    sigaction(number, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART}, &before);
    if (before.sa_handler == SIG_IGN)
        sigaction(number, &before, NULL);
}

static int report(const GError *error)
{
    if (error->code == STATUS_CLOSED_PIPE)
        return EXIT_SUCCESS;
    log_error(error);
    return error->code == STATUS_USAGE ? EXIT_USAGE : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    survive(SIGPIPE);
    survive(SIGXFSZ);

    g_autoptr(GError) error = NULL;
    int status = run(argc - 1, argv + 1, &error);
    if (!error && fflush(stdout) != 0)
        error_set_errno(&error, "cannot write to stdout");
    if (error)
        status = report(error);
    log_drain();
    return status;
}
