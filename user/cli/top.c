#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/patience.h"
#include "cli/sampling_options.h"
#include "cli/target_run.h"
#include "output/intervals.h"
#include "output/output.h"
#include "top/batch.h"
#include "top/screen.h"

extern const struct command top_command;

#define DEFAULT_WINDOW_NS (5 * NS_PER_SECOND)
#define SHORTEST_INTERVAL_NS (50 * NS_PER_MS)

enum {
    DEFAULT_LIMIT = 20,
    MOST_SLICES = 600,
};

struct top {
    struct sampling_options sampling;
    struct ranking_query query;
    const char *grouping, *ordering;
    uint64_t interval_ns, window_ns;
    unsigned limit;
    bool is_batch, all_frames;
    const char *output_path, *capture_path;

    struct output_file *tables;
    struct screen *screen; /* NULL with --batch */
    GPtrArray *last_window;
    int stdio[STDERR_FILENO + 1], null_fd;
};

static void top_deinit(struct top *top)
{
    if (top->screen)
        screen_close(top->screen);
    g_clear_pointer(&top->tables, output_file_close);
    g_clear_pointer(&top->last_window, g_ptr_array_unref);
    sampling_options_deinit(&top->sampling);
    fd_clear(&top->null_fd);
}

/* The index of the word, or -1. */
static int choose(const char *option, const char *word, const char *const *names, GError **error)
{
    for (int i = 0; names[i]; i++) {
        if (g_str_equal(word, names[i]))
            return i;
    }
    g_autofree char *list = g_strjoinv(", ", (char **)names);
    error_set(error, STATUS_USAGE, "%s: '%s' is none of %s", option, word, list);
    return -1;
}

static bool make_query(struct top *top, const struct target *target, GError **error)
{
    const char *usual = grouping_names[target->all || target->cgroups ? GROUP_BY_PROCESS : GROUP_BY_FUNCTION];
    int grouping = choose("--by", top->grouping ?: usual, grouping_names, error);
    int ordering = grouping < 0 ? -1 : choose("--sort", top->ordering ?: ordering_names[0], ordering_names, error);
    top->query.grouping = grouping;
    top->query.ordering = ordering;
    if (ordering >= 0 && top->query.filter && !g_utf8_validate(top->query.filter, -1, NULL))
        return fail(error, STATUS_USAGE, "--filter: the text is not UTF-8");
    return ordering >= 0;
}

static uint64_t slice_count(const struct top *top)
{
    bool is_single = top->is_batch || top->sampling.heap_period;
    uint64_t window_ns = top->window_ns ?: is_single ? top->interval_ns : DEFAULT_WINDOW_NS;
    return (window_ns + top->interval_ns - 1) / top->interval_ns;
}

static bool check_options(const struct top *top, GError **error)
{
    if (top->interval_ns < SHORTEST_INTERVAL_NS)
        return fail(error, STATUS_USAGE, "--interval: the shortest is 0.05 seconds");
    if (slice_count(top) > MOST_SLICES)
        return fail(error, STATUS_USAGE, "--window holds %d intervals at most; lengthen --interval", MOST_SLICES);
    if (top->sampling.heap_period && (top->window_ns || top->capture_path))
        return fail(error, STATUS_USAGE,
                    "with --heap, each interval has all that is in use, so --window and -w would count it many times");
    if (top->capture_path && output_path_is_stdout(top->capture_path))
        return fail(error, STATUS_USAGE, "-w: top has its own use for stdout; name a file");
    if (!top->is_batch && top->output_path && output_path_is_stdout(top->output_path))
        return fail(error, STATUS_USAGE, "-o: the screen is on stdout; name a file, or add --batch");
    if (top->capture_path && !g_strcmp0(top->capture_path, top->output_path))
        return fail(error, STATUS_USAGE, "-o and -w name the same file");
    return true;
}

static void open_screen(void *top)
{
    screen_open(((struct top *)top)->screen);
}

static bool take_window(void *user, GPtrArray *window, GError **error)
{
    struct top *top = user;
    g_clear_pointer(&top->last_window, g_ptr_array_unref);
    top->last_window = window;
    if (top->screen) {
        screen_show(top->screen, g_ptr_array_ref(window));
        return true;
    }
    batch_append_table(top->tables, window, &top->query, top->limit);
    return output_file_flush(top->tables, error);
}

static size_t backlog(const void *top)
{
    return output_file_backlog(((const struct top *)top)->tables);
}

static struct event_sink *open_sink(struct top *top, GError **error)
{
    struct output_options whole_run = {FORMAT_CAPTURE, top->capture_path, .is_live = true};
    struct event_sink *capture = top->capture_path ? output_open(&whole_run, error) : NULL;
    if (top->capture_path && !capture)
        return NULL;
    struct window_options windows = {
        .slice_count = slice_count(top),
        .all_frames = top->all_frames,
        .keeps_captures = !top->is_batch,
        .take = take_window,
        .backlog = backlog,
        .begin = top->is_batch ? NULL : open_screen,
        .user = top,
    };
    struct event_sink *sink = intervals_create(top->interval_ns, window_sink_create(&windows));
    return capture ? output_tee(capture, sink) : sink;
}

/* On the terminal, a launched command would take keys, write over the screen, and wait whenever that is stalled. */
static bool prepare_screen(struct top *top, struct target *target, GError **error)
{
    top->null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (top->null_fd < 0)
        return fail_errno(error, "cannot open /dev/null");
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        top->stdio[fd] = isatty(fd) ? top->null_fd : fd;
    target->stdio = top->stdio;
    target->own_session = true;
    top->screen = screen_create(&(struct screen_options){top->query, top->output_path, top->all_frames}, error);
    return top->screen;
}

/* Out of the terminal's reach, the command gets from snag what Ctrl-C would have sent it. */
static void interrupt_command(struct launcher *launcher)
{
    int status;
    if (launcher_pid(launcher) && !launcher_status(launcher, false, &status))
        kill(-launcher_pid(launcher), SIGINT);
}

/* A run that has ended by itself leaves its last table behind, which nobody may have had the time to read. */
static bool close_screen(struct top *top, struct engine *engine, GError **error)
{
    enum screen_end end = screen_close(g_steal_pointer(&top->screen));
    if (end == SCREEN_QUIT)
        interrupt_command(engine_launcher(engine));
    if (end == SCREEN_OUTLASTED && top->last_window && patience_now() != PATIENCE_SHORT)
        batch_append_table(top->tables, top->last_window, &top->query, top->limit);
    return end != SCREEN_STUCK || fail(error, STATUS_DATA_LOSS, "the terminal is not being read");
}

static int show(struct top *top, struct target *target, GError **error)
{
    target->hides_progress = true;
    if (!top->is_batch && !prepare_screen(top, target, error))
        return EXIT_FAILURE;
    top->tables = output_file_open(top->is_batch ? top->output_path : NULL, OUTPUT_SPOOLED, error);
    auto_ptr(event_sink) sink = top->tables ? open_sink(top, error) : NULL;
    auto_ptr(engine) engine = sink ? sampling_options_open(&top->sampling, target, error) : NULL;
    if (!engine)
        return EXIT_FAILURE;
    int status = target_run(target, engine, sink, sampling_options_describe(&top->sampling, target), error);
    if (top->screen)
        close_screen(top, engine, *error ? NULL : error);
    if (!*error && output_file_drain(top->tables, error))
        output_log_summary(engine_summary(engine), "samples", top->capture_path);
    return status;
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    __attribute__((cleanup(top_deinit))) struct top top = {
        .interval_ns = NS_PER_SECOND, .limit = DEFAULT_LIMIT, .null_fd = -1};
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        {"batch", 'b', NULL, option_flag, &top.is_batch, "print a table for each interval, and use no screen"},
        {"interval", 0, "SECONDS", option_seconds, &top.interval_ns, "refresh this often (1)"},
        {"window", 0, "SECONDS", option_seconds, &top.window_ns, "how far back to look (5; one interval with --batch)"},
        {"by", 0, "WHAT", option_string, &top.grouping,
         "function, process (the default with -a or --cgroup) or cgroup"},
        {"sort", 0, "COLUMN", option_string, &top.ordering, "self (the default), total or name"},
        {"filter", 0, "TEXT", option_string, &top.query.filter, "only the rows that have this text"},
        {"limit", 0, "N", option_count, &top.limit, "the rows of a printed table (20)"},
        ALL_FRAMES_OPTION(top.all_frames),
        {"output", 'o', "FILE", option_string, &top.output_path,
         "where the key w saves; with --batch, where the tables go"},
        {"write", 'w', "FILE", option_string, &top.capture_path, "also write a capture of the whole run"},
        SAMPLING_OPTIONS(top.sampling),
        {0},
    };
    struct operands operands;
    bool is_sound = command_parse(&top_command, specs, argc, argv, &operands, error) &&
                    sampling_options_check(&top.sampling, &operands, error) &&
                    target_check(&target, &operands, error) && check_options(&top, error) &&
                    make_query(&top, &target, error);
    return is_sound ? show(&top, &target, error) : EXIT_FAILURE;
}

const struct command top_command = {
    .name = "top",
    .arguments = "TARGET",
    .summary = "show the hottest functions, live",
    .details = "keys:\n"
               "  Up, Down   choose a row          s   sort by self, total or name\n"
               "  Enter      open its callers      g   by function, process or cgroup\n"
               "  Esc        go back               /   filter\n"
               "  Space      pause                 w   save what is shown, as a capture\n"
               "  q          quit\n"
               "\n"
               "examples:\n"
               "  snag top -p 1234\n"
               "  snag top -a --by cgroup\n"
               "  snag top --off-cpu -- ./app\n"
               "  snag top --batch --interval 10 --limit 5 -a\n",
    .run = run,
};
