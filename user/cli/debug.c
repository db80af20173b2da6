#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/question_options.h"
#include "output/output.h"
#include "prompt/show.h"

extern const struct command debug_command;

struct debug_options {
    GPtrArray *probes, *commands;
    const char *socket, *output;
    bool batch, json;
    struct target target;
};

static void debug_options_deinit(struct debug_options *options)
{
    g_clear_pointer(&options->probes, g_ptr_array_unref);
    g_clear_pointer(&options->commands, g_ptr_array_unref);
    target_deinit(&options->target);
}

static bool parse(struct debug_options *options, int argc, char **argv, GError **error)
{
    const struct option_spec specs[] = {
        {"break", 'b', "PROBE", option_strings, &options->probes, "set a breakpoint first; may repeat"},
        {"execute", 'x', "COMMAND", option_strings, &options->commands, "run a command of the prompt; may repeat"},
        {"batch", 0, NULL, option_flag, &options->batch, "run the -x commands, then detach"},
        {"json", 0, NULL, option_flag, &options->json, "one JSON object a line"},
        {"output", 'o', "FILE", option_string, &options->output, "write there instead of to stdout"},
        {"connect", 0, "SOCK", option_string, &options->socket, "use the service of snag serve"},
        TARGET_OPTIONS(options->target),
        RAW_OPTION,
        {0},
    };
    struct operands operands;
    if (!command_parse(&debug_command, specs, argc, argv, &operands, error))
        return false;
    if (operands.count)
        return fail(error, STATUS_USAGE, "what is '%s'? A breakpoint follows -b, and a command to launch follows --",
                    operands.words[0]);
    if (!options->socket)
        return target_check(&options->target, &operands, error);
    return !(target_is_given(&options->target, &operands) || options->target.follow || options->target.user) ||
           fail(error, STATUS_USAGE, "--connect uses the targets of the service; give them to snag serve");
}

static bool is_script(const struct debug_options *options)
{
    return options->batch || !isatty(STDIN_FILENO);
}

struct outcome {
    int status;
    bool awaits_command; /* a script has left a launched command running */
};

static bool ask_status(struct debugger *debugger, GError **error)
{
    auto_arena arena = {0};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_GET_STATUS}, &arena, error);
    if (reply)
        debugger->missed_stops = reply->get_status_reply->missed_stops;
    return reply;
}

static void summarise(struct debugger *debugger, struct engine *engine, uint64_t missed_before)
{
    /* A service that has gone gave its count with the targets' end. */
    ask_status(debugger, NULL);
    debugger_catch_up(debugger);
    debugger_warn_of_pending(debugger);
    struct summary_event summary = engine ? *engine_summary(engine) : (struct summary_event){0};
    summary.events = debugger->stop_count;
    summary.lost = debugger->missed_stops - missed_before;
    show_summary(debugger, summary.lost);
    if (output_file_flush_in_order(debugger->out, NULL))
        output_log_summary(&summary, "stops", NULL);
}

static bool converse(struct debugger *debugger, const struct debug_options *options, struct outcome *outcome,
                     GError **error)
{
    auto_arena arena = {0};
    for (unsigned i = 0; options->probes && i < options->probes->len; i++) {
        if (!debug_break(debugger, options->probes->pdata[i], &arena, error))
            return false;
    }
    debugger_catch_crashes(debugger);
    if (!output_file_flush_in_order(debugger->out, error))
        return false;
    if (!options->target.command)
        log_note("attached");

    bool succeeded = true;
    for (unsigned i = 0; options->commands && i < options->commands->len && !debugger->leaving; i++)
        succeeded &= debugger_run_line(debugger, options->commands->pdata[i]);
    if (!options->batch)
        succeeded &= debugger_read_commands(debugger, STDIN_FILENO);
    debugger_catch_up(debugger);
    /* The end of a script is a detach. The end of a terminal's input is a quit. */
    if (!debugger->has_ended && !debugger->leaving &&
        (!client_check(debugger->client, error) || (is_script(options) && !debug_detach(debugger, "", &arena, error))))
        return false;
    outcome->status = succeeded ? debugger->exit_status : EXIT_FAILURE;
    outcome->awaits_command = is_script(options) && debugger->has_quit && debugger->is_ready;
    return true;
}

/* `engine` is NULL behind a socket. */
static bool debug(const struct debug_options *options, struct output_file *out, struct engine *engine,
                  struct outcome *outcome, GError **error)
{
    struct service_options setup = {.wait = options->target.command};
    auto_ptr(service) service = engine ? service_create(engine, &setup, error) : NULL;
    if (engine && !service)
        return false;
    auto_ptr(client) client = service ? client_open(service) : client_connect(options->socket, error);
    if (!client)
        return false;
    struct debugger debugger;
    debugger_init(&debugger, client, out, options->json);
    auto_ptr(endings) endings =
        endings_create(options->batch ? &debugger.leaving : &debugger.interrupted, &debugger.leaving);
    if (engine)
        endings_set_actions(endings, engine_ending_actions(engine));
    endings_limit_time(endings, options->target.duration_ns);
    bool succeeded = ask_status(&debugger, error);
    uint64_t missed_before = debugger.missed_stops;
    succeeded = succeeded && converse(&debugger, options, outcome, error);
    if (succeeded)
        summarise(&debugger, engine, missed_before);
    if (engine && endings_have_timed_out(endings))
        launcher_terminate(engine_launcher(engine));
    debugger_deinit(&debugger);
    return succeeded;
}

/* A launched command must neither read a script's commands nor get the Ctrl-C that is meant for the prompt. */
static struct engine *open_engine(const struct debug_options *options, GError **error)
{
    struct target target = options->target;
    auto_fd nothing = !options->batch && is_script(options) ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
    const int stdio[] = {nothing, STDOUT_FILENO, STDERR_FILENO};
    target.stdio = nothing >= 0 ? stdio : NULL;
    target.own_session = !is_script(options);
    struct engine_options needs = {.features = SERVICE_ENGINE_FEATURES, .source_lines = true};
    return target_open(&target, needs, error);
}

static int run(int argc, char **argv, GError **error)
{
    __attribute__((cleanup(debug_options_deinit))) struct debug_options options = {0};
    if (!parse(&options, argc, argv, error))
        return EXIT_FAILURE;
    auto_ptr(output_file) out = output_file_open(options.output, OUTPUT_SPOOLED, error);
    if (!out)
        return EXIT_FAILURE;
    auto_ptr(engine) engine = options.socket ? NULL : open_engine(&options, error);
    if (!engine && !options.socket)
        return EXIT_FAILURE;

    struct outcome outcome = {0};
    bool succeeded = debug(&options, out, engine, &outcome, error) && (!engine || engine_finish(engine, error));
    if (!output_file_drain(out, succeeded ? error : NULL) || !succeeded)
        return EXIT_FAILURE;
    int status = EXIT_SUCCESS;
    /* A thread that was being seized just then is let go from the main context, so blocking would hang both. */
    while (options.target.command && outcome.awaits_command &&
           !launcher_status(engine_launcher(engine), false, &status))
        g_main_context_iteration(NULL, TRUE);
    return outcome.status ?: status;
}

const struct command debug_command = {
    .name = "debug",
    .arguments = "TARGET | --connect SOCK",
    .summary = "breakpoints at a prompt",
    .details = "Only the thread that hits a breakpoint stops. The prompt speaks gdb's words; help lists them.\n\n"
               "examples:\n"
               "  snag debug -p 1234 -b 'parse if length > 4096'\n"
               "  snag debug --batch -b parser.c:120 -x continue -x bt -x 'info locals' -- ./server\n",
    .run = run,
};
