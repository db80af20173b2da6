#include <stdlib.h>

#include "base/log.h"
#include "cli/question_options.h"
#include "service/socket.h"

extern const struct command serve_command;

struct server {
    bool has_target; /* without one, targets come and go with the clients, and the service outlives them */
    bool is_over;
    GError *failure;
};

static void on_end(void *user, const GError *why)
{
    struct server *server = user;
    server->is_over |= why || server->has_target;
    if (why && !server->failure)
        server->failure = g_error_copy(why);
}

static bool serve(struct server *server, struct engine *engine, const char *path, bool wait, GError **error)
{
    auto_ptr(service) service = NULL;
    auto_ptr(listener) listener = listener_create(path, error);
    if (!listener)
        return false;
    service = service_create(engine, &(struct service_options){.wait = wait, .on_end = on_end, .user = server}, error);
    if (!service)
        return false;
    listener_start(listener, service);
    log_note("%slistening on %s", server->has_target ? "attached, and " : "", path);
    while (!server->is_over)
        g_main_context_iteration(NULL, TRUE);
    service_announce_shutdown(service);
    if (!server->failure)
        return true;
    g_propagate_error(error, g_steal_pointer(&server->failure));
    return false;
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    const char *path = NULL;
    bool wait = false;
    const struct option_spec options[] = {
        {"socket", 0, "SOCK", option_string, &path, "the path of the Unix socket to make"},
        {"wait", 0, NULL, option_flag, &wait, "hold a launched command until every client is ready"},
        TARGET_OPTIONS(target),
        RAW_OPTION,
        {0},
    };
    struct operands operands;
    if (!command_parse(&serve_command, options, argc, argv, &operands, error))
        return EXIT_FAILURE;
    if (!path || operands.count) {
        error_set(error, STATUS_USAGE, "write snag serve --socket SOCK [TARGET]; a command to launch follows --");
        return EXIT_FAILURE;
    }
    struct server server = {.has_target = target_is_given(&target, &operands)};
    if (server.has_target && !target_check(&target, &operands, error))
        return EXIT_FAILURE;
    auto_ptr(engine) engine =
        target_open(&target, (struct engine_options){.features = SERVICE_ENGINE_FEATURES, .source_lines = true}, error);
    if (!engine)
        return EXIT_FAILURE;

    auto_ptr(endings) endings = endings_create(&server.is_over, &server.is_over);
    endings_set_actions(endings, engine_ending_actions(engine));
    endings_limit_time(endings, target.duration_ns);
    bool served = serve(&server, engine, path, wait, error) && engine_finish(engine, error);
    const struct summary_event *summary = engine_summary(engine);
    for (size_t i = 0; i < summary->trouble_count; i++)
        log_warning("%s: %" G_GUINT64_FORMAT, summary->troubles[i].what, summary->troubles[i].count);
    bool was_terminated = endings_have_timed_out(endings) && launcher_terminate(engine_launcher(engine));
    int status;
    if (served && target.command && !was_terminated && launcher_status(engine_launcher(engine), false, &status))
        return status;
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command serve_command = {
    .name = "serve",
    .arguments = "--socket SOCK [TARGET]",
    .summary = "the debug service, on a Unix socket",
    .details = "Only this user and root can connect. It ends when TARGET does; without one, clients add targets.\n\n"
               "examples:\n"
               "  snag serve --socket /run/snag.sock -p 1234\n"
               "  snag debug --connect /run/snag.sock\n",
    .run = run,
};
