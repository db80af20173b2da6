#include <stdlib.h>

#include "base/log.h"
#include "cli/target.h"
#include "output/thread_stacks.h"
#include "stacks/goroutine_snapshot.h"

extern const struct command stack_command;

struct stack_run {
    struct snapshotter *snapshotter;
    struct output_file *file;
    struct stacks *stacks;
    bool json, all_frames, goroutines;
    unsigned shown, incomplete, missed;
    pid_t first_missed;
};

static bool show(struct stack_run *run, const struct thread_stack *threads, size_t count, GError **error)
{
    if (run->json)
        thread_stacks_append_json(run->file, threads, count);
    else
        thread_stacks_append_text(run->file, threads, count, run->shown == 0, !run->all_frames);
    run->shown += count;
    return output_file_flush(run->file, error);
}

/* Among several targets, those that are no Go programs are passed over. */
static bool show_goroutines(struct stack_run *run, struct context *context, bool is_alone, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_autoptr(GArray) snapshots = goroutine_snapshots_take(run->snapshotter, run->stacks, context, &why);
    if (!snapshots && is_alone)
        return fail(error, why->code, "%s", why->message);
    if (!snapshots && why->code != STATUS_NOT_FOUND)
        log_warning("%s", why->message);
    if (!snapshots)
        return true;
    g_autofree struct thread_stack *all = g_new(struct thread_stack, snapshots->len);
    for (guint i = 0; i < snapshots->len; i++) {
        const struct goroutine_snapshot *one = &g_array_index(snapshots, struct goroutine_snapshot, i);
        all[i] = (struct thread_stack){.thread.pid = context->pid,
                                       .user = one->stack,
                                       .goroutine = one->goroutine.id,
                                       .goroutine_state = one->goroutine.state};
        run->incomplete += stack_is_incomplete(one->stack);
    }
    return show(run, all, snapshots->len, error);
}

static bool show_process(struct stack_run *run, struct context *context, GError **error)
{
    g_autoptr(GArray) snapshots = snapshotter_take(run->snapshotter, context, error);
    if (!snapshots)
        return false;
    g_autofree struct thread_stack *threads = g_new(struct thread_stack, snapshots->len);
    size_t count = 0;
    for (guint i = 0; i < snapshots->len; i++) {
        const struct thread_snapshot *snapshot = &g_array_index(snapshots, struct thread_snapshot, i);
        struct event_thread thread = {context->pid, snapshot->invocation->tid, .comm = snapshot->invocation->comm};
        if (snapshot->is_taken) {
            threads[count++] = (struct thread_stack){thread, snapshot->state, snapshot->system_call, snapshot->user,
                                                     .kernel = snapshot->kernel};
            run->incomplete += !snapshot->is_whole;
        } else if (run->missed++ == 0) {
            run->first_missed = thread.tid;
        }
    }
    return show(run, threads, count, error);
}

static bool show_all(struct stack_run *run, struct registry *registry, GError **error)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(registry);
    for (guint i = 0; i < contexts->len; i++) {
        if (!(run->goroutines ? show_goroutines(run, contexts->pdata[i], contexts->len == 1, error)
                              : show_process(run, contexts->pdata[i], error)))
            return false;
    }
    return true;
}

static bool conclude(const struct stack_run *run, GError **error)
{
    if (run->shown > 0)
        log_note("%u %s, %u incomplete", run->shown, run->shown == 1 ? "stack" : "stacks", run->incomplete);
    if (run->missed)
        return fail(error, STATUS_DEADLINE_EXCEEDED,
                    "thread %d and %u more were never still for long enough; try again", run->first_missed,
                    run->missed - 1);
    return run->shown > 0 ||
           fail(error, STATUS_NOT_FOUND, "the target has no %s", run->goroutines ? "goroutines" : "threads left");
}

static int run_stack(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    bool json = false, no_lines = false, all_frames = false, goroutines = false;
    const struct option_spec options[] = {
        TARGET_OPTIONS(target),
        {"json", 0, NULL, option_flag, &json, "one JSON object for each thread"},
        {"no-lines", 0, NULL, option_flag, &no_lines, "read no DWARF: no files, lines or inlined frames"},
        {"goroutines", 0, NULL, option_flag, &goroutines, "those of a Go program, in place of its threads"},
        ALL_FRAMES_OPTION(all_frames),
        {0},
    };
    struct operands operands;
    if (!command_parse(&stack_command, options, argc, argv, &operands, error))
        return EXIT_FAILURE;
    if (operands.count > 0 || operands.command) {
        error_set(error, STATUS_USAGE, "stack looks at running processes only; name one with -p PID");
        return EXIT_FAILURE;
    }
    if (!target_check(&target, &operands, error))
        return EXIT_FAILURE;
    auto_ptr(output_file) file = output_file_open(NULL, 0, error);
    auto_ptr(snapshotter) snapshotter = snapshotter_create();
    auto_ptr(engine) engine =
        file ? target_open(&target, (struct engine_options){.features = ENGINE_JIT_ONCE, .source_lines = !no_lines},
                           error)
             : NULL;
    if (!engine || !snapshotter_start(snapshotter, engine_stacks(engine), engine_targets(engine), error) ||
        !engine_start(engine, error))
        return EXIT_FAILURE;
    struct stack_run run = {.snapshotter = snapshotter,
                            .file = file,
                            .stacks = engine_stacks(engine),
                            .json = json,
                            .all_frames = all_frames,
                            .goroutines = goroutines};
    bool succeeded = show_all(&run, engine_registry(engine), error) && conclude(&run, error);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command stack_command = {
    .name = "stack",
    .arguments = "TARGET",
    .summary = "every thread's stack, now",
    .details = "No thread is stopped or woken. In text, threads with equal stacks share an entry.\n"
               "\n"
               "examples:\n"
               "  snag stack -p 1234\n"
               "  snag stack --json --cgroup /sys/fs/cgroup/system.slice/nginx.service\n",
    .run = run_stack,
};
