#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/target_run.h"
#include "jit/folder.h"
#include "output/file.h"
#include "output/output.h"

extern const struct command jit_command;

struct jit_options {
    bool watch, callable, data, no_hidden, perf_map, json;
    const char *folder, *dump_name, *path;
};

/* The sink of the run. It starts to observe the engine when the stream starts. */
struct listing {
    struct event_sink sink;
    const struct jit_options *options;
    struct engine *engine;
    struct event_sink *output; /* NULL with --perf-map */
    struct output_file *map;   /* only with --perf-map */
    struct jit_folder *folder; /* or NULL */
    uint64_t count;
    GError *failure;
};

static bool is_wanted(const struct jit_options *options, const struct jit_object *object,
                      const struct jit_symbol *symbol)
{
    bool is_callable = symbol->flags & JIT_CALLABLE;
    bool kind_is_wanted = is_callable ? options->callable : options->data && !object->is_bytecode;
    return (kind_is_wanted || !(options->callable || options->data)) &&
           !(options->no_hidden && (symbol->flags & JIT_HIDDEN));
}

static void write_symbol(struct listing *listing, const struct jit_change *change, const struct jit_symbol *symbol)
{
    if (!engine_has_room_for_event(listing->engine))
        return;
    if (listing->output) {
        struct event event = {
            .kind = EVENT_JIT,
            .time_ns = change->time_ns,
            .thread.pid = change->context->pid,
            .jit = {change->action, change->object->source, change->object->is_bytecode, symbol->name, symbol->address,
                    symbol->size, symbol->flags},
        };
        listing->count += listing->output->write(listing->output, &event, &listing->failure);
    } else if (change->action != JIT_REMOVED && (symbol->flags & JIT_CALLABLE) && symbol->size) {
        g_string_append_printf(listing->map->buffer, "%" PRIx64 " %" PRIx64 " ", symbol->address, symbol->size);
        text_append_printable(listing->map->buffer, symbol->name, -1);
        g_string_append_c(listing->map->buffer, '\n');
        output_file_spill(listing->map);
        listing->count++;
    }
}

static void on_change(void *user, const struct jit_change *reported)
{
    struct listing *listing = user;
    struct jit_change change = *reported;
    struct jit_object *object = change.object;
    change.time_ns = MAX(change.time_ns, change.context->start_ns);
    if (listing->folder && change.action != JIT_REMOVED && !listing->failure)
        jit_folder_save(listing->folder, object, &listing->failure);
    for (size_t i = 0; i < object->symbol_count && !listing->failure; i++)
        if (is_wanted(listing->options, object, &object->symbols[i]))
            write_symbol(listing, &change, &object->symbols[i]);
}

static bool check_failure(const struct listing *listing, GError **error)
{
    return !listing->failure || fail(error, listing->failure->code, "%s", listing->failure->message);
}

static bool flush_listing(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct listing *listing = (struct listing *)sink;
    if (!check_failure(listing, error))
        return false;
    if (listing->map)
        return output_file_flush(listing->map, error);
    return !listing->output->flush || listing->output->flush(listing->output, time_ns, error);
}

static size_t backlog_of_listing(const struct event_sink *sink)
{
    const struct listing *listing = (const struct listing *)sink;
    return listing->map ? output_file_backlog(listing->map) : sink_backlog(listing->output);
}

static bool write_listing(struct event_sink *sink, const struct event *event, GError **error)
{
    struct listing *listing = (struct listing *)sink;
    struct event copy = *event;
    if (event->kind == EVENT_SUMMARY) {
        engine_observe_jit(listing->engine, NULL, NULL);
        copy.summary.events = listing->count;
    }
    if (!check_failure(listing, error) || (listing->output && !listing->output->write(listing->output, &copy, error)))
        return false;
    if (event->kind == EVENT_START)
        engine_observe_jit(listing->engine, on_change, listing);
    if (listing->map && event->kind == EVENT_SUMMARY)
        return output_file_drain(listing->map, error);
    return listing->map ? flush_listing(sink, event->time_ns, error) : check_failure(listing, error);
}

static void listing_deinit(struct listing *listing)
{
    g_clear_pointer(&listing->engine, engine_destroy);
    g_clear_pointer(&listing->output, sink_destroy);
    g_clear_pointer(&listing->map, output_file_close);
    g_clear_pointer(&listing->folder, jit_folder_destroy);
    g_clear_error(&listing->failure);
}

static bool open_outputs(struct listing *listing, bool watches, GError **error)
{
    const struct jit_options *options = listing->options;
    struct output_options output = {
        .format = options->json ? FORMAT_JSON : FORMAT_TEXT, .path = options->path, .is_live = watches};
    if (options->perf_map ? !(listing->map = output_file_open(options->path, watches ? OUTPUT_SPOOLED : 0, error))
                          : !(listing->output = output_open(&output, error)))
        return false;
    return !options->folder || (listing->folder = jit_folder_open(options->folder, options->dump_name, error));
}

static int list_once(struct listing *listing, GError **error)
{
    struct event start = {.kind = EVENT_START, .time_ns = clock_now_ns(), .start.command_line = "snag jit"};
    if (!write_listing(&listing->sink, &start, error))
        return EXIT_FAILURE;
    struct event end = {.kind = EVENT_SUMMARY, .time_ns = clock_now_ns(), .summary = *engine_summary(listing->engine)};
    return write_listing(&listing->sink, &end, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int list(const struct jit_options *options, const struct target *target, GError **error)
{
    __attribute__((cleanup(listing_deinit))) struct listing listing = {
        .sink = {.write = write_listing, .flush = flush_listing, .backlog = backlog_of_listing},
        .options = options,
    };
    bool watches = options->watch || target->command || target->duration_ns;
    struct engine_options engine_options = {.features = watches ? ENGINE_JIT : ENGINE_JIT_ONCE};
    if (!open_outputs(&listing, watches, error) || !(listing.engine = target_open(target, engine_options, error)))
        return EXIT_FAILURE;
    int status = watches ? target_run(target, listing.engine, &listing.sink, (struct start_event){0}, error)
                         : list_once(&listing, error);
    if (*error)
        return status;
    struct summary_event summary = *engine_summary(listing.engine);
    summary.events = listing.count;
    output_log_summary(&summary, watches ? "events" : "symbols", options->path);
    return status;
}

static bool check_options(const struct jit_options *options, const struct operands *operands, GError **error)
{
    if (operands->count)
        return fail(error, STATUS_USAGE, "unexpected '%s'; give -p PID, or a command after --", operands->words[0]);
    if (options->dump_name && !options->folder)
        return fail(error, STATUS_USAGE, "--dump-name names the files of --dump; give that too");
    if (options->perf_map && (options->json || options->data))
        return fail(error, STATUS_USAGE, "--perf-map lists code in a format of its own; leave out %s",
                    options->json ? "--json" : "--data");
    return true;
}

static bool check_one_process(const struct jit_options *options, const struct target *target, GError **error)
{
    size_t count = (target->pids ? target->pids->len : 0) + (target->tids ? target->tids->len : 0);
    return !options->perf_map || !(count > 1 || target->all || target->cgroups || target->follow) ||
           fail(error, STATUS_USAGE, "a perf map is for one process; give one pid or a command, without -f");
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    struct jit_options options = {0};
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        {"watch", 0, NULL, option_flag, &options.watch, "go on to report what is added and removed"},
        {"callable", 0, NULL, option_flag, &options.callable, "only functions"},
        {"data", 0, NULL, option_flag, &options.data, "only data"},
        {"no-hidden", 0, NULL, option_flag, &options.no_hidden, "only exported symbols"},
        {"dump", 0, "DIR", option_string, &options.folder, "save each object there, replacing no file"},
        {"dump-name", 0, "NAME", option_string, &options.dump_name, "name those files so, not by their first function"},
        {"perf-map", 0, NULL, option_flag, &options.perf_map, "print a perf map, for perf and bpftrace"},
        {"json", 0, NULL, option_flag, &options.json, "one JSON object a line"},
        {"output", 'o', "FILE", option_string, &options.path, "write there instead of to stdout"},
        {0},
    };
    struct operands operands;
    bool is_sound = command_parse(&jit_command, specs, argc, argv, &operands, error) &&
                    check_options(&options, &operands, error) && target_check(&target, &operands, error) &&
                    check_one_process(&options, &target, error);
    return is_sound ? list(&options, &target, error) : EXIT_FAILURE;
}

const struct command jit_command = {
    .name = "jit",
    .arguments = "TARGET",
    .summary = "list the JIT code of a process",
    .details = "A launched command, and -d, imply --watch.\n"
               "\n"
               "examples:\n"
               "  snag jit -p 1234\n"
               "  snag jit --callable --dump objects -- lli-14 x.ll\n"
               "  snag jit --perf-map -o /tmp/perf-1234.map -p 1234\n",
    .run = run,
};
