#include <stdlib.h>

#include "base/log.h"
#include "cli/target.h"
#include "engine/targets.h"
#include "engine/thread_snapshot.h"
#include "output/file.h"
#include "output/json.h"
#include "output/text.h"

extern const struct command stack_command;

struct stack_run {
    struct engine *engine;
    struct output_file *file;
    bool json;
    unsigned shown, incomplete, failed;
    uint64_t longest_freeze_ns;
    GError *first_failure;
};

static void write_stack(struct stack_run *run, const struct thread_snapshot *snapshot)
{
    const struct invocation *invocation = snapshot->invocation;
    const struct stack *stack = engine_name_stack(run->engine, snapshot->frames, snapshot->frame_count, snapshot->end);
    GString *out = run->file->buffer;
    if (run->json) {
        json_begin_event(out, "stack");
        json_append_thread(out, &(struct event_thread){
                                    .pid = invocation->context->pid, .tid = invocation->tid, .comm = invocation->comm});
        json_append_stack(json_key(out, "stack"), stack);
        append_unsigned(json_key(out, "frozen_ns"), snapshot->frozen_ns);
        json_end_event(out);
        return;
    }
    append(out, run->shown ? "\n" : "");
    text_set_style(out, STYLE_BOLD, run->file->colour);
    g_string_append_printf(out, "thread %d of process %d: ", invocation->tid, invocation->context->pid);
    text_append_printable(out, invocation->comm, -1);
    text_set_style(out, STYLE_PLAIN, run->file->colour);
    append(out, "\n");
    text_append_stack(out, stack, 2, run->file->colour);
}

/* A thread that has ended since it was listed is no failure. */
static void take_snapshot(struct stack_run *run, const struct invocation *invocation, GArray *snapshots)
{
    struct thread_snapshot snapshot;
    g_autoptr(GError) why = NULL;
    if (thread_snapshot_take(run->engine, invocation, &snapshot, &why))
        g_array_append_val(snapshots, snapshot);
    else if (why->code != STATUS_NOT_FOUND && why->code != STATUS_ABORTED && run->failed++ == 0)
        run->first_failure = g_steal_pointer(&why);
}

static int compare_tids(const void *first, const void *second)
{
    return ((const struct invocation *)first)->tid - ((const struct invocation *)second)->tid;
}

/* Naming can take seconds, so it waits until the process's threads have all been seen. */
static void show_process(struct stack_run *run, const struct context *context)
{
    g_autoptr(GList) threads = g_list_sort(g_hash_table_get_values(context->invocations), compare_tids);
    g_autoptr(GArray) snapshots = g_array_new(false, false, sizeof(struct thread_snapshot));
    for (GList *link = threads; link; link = link->next)
        if (targets_cover_thread(run->engine, link->data))
            take_snapshot(run, link->data, snapshots);
    for (guint i = 0; i < snapshots->len; i++) {
        struct thread_snapshot *snapshot = &g_array_index(snapshots, struct thread_snapshot, i);
        write_stack(run, snapshot);
        run->shown++;
        run->incomplete += snapshot->end != UNWIND_ROOT;
        run->longest_freeze_ns = MAX(run->longest_freeze_ns, snapshot->frozen_ns);
        g_free(snapshot->frames);
    }
}

static bool show_all(struct stack_run *run, GError **error)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine_registry(run->engine));
    for (guint i = 0; i < contexts->len; i++) {
        show_process(run, contexts->pdata[i]);
        if (!output_file_flush(run->file, error))
            return false;
    }
    return true;
}

static bool conclude(struct stack_run *run, GError **error)
{
    if (run->shown > 0) {
        g_autoptr(GString) longest = g_string_new(NULL);
        text_append_duration(longest, run->longest_freeze_ns);
        log_note("%u %s, %u incomplete; no thread was frozen for more than %s", run->shown,
                 run->shown == 1 ? "stack" : "stacks", run->incomplete, longest->str);
    }
    if (run->failed > 1)
        return fail(error, run->first_failure->code, "%s (and %u more threads)", run->first_failure->message,
                    run->failed - 1);
    if (run->failed == 1)
        return fail(error, run->first_failure->code, "%s", run->first_failure->message);
    return run->shown > 0 || fail(error, STATUS_NOT_FOUND, "the target has no threads left");
}

static int run_stack(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    bool json = false, no_lines = false;
    const struct option_spec options[] = {
        TARGET_OPTIONS(target),
        {"json", 0, NULL, option_flag, &json, "one JSON object for each thread"},
        {"no-lines", 0, NULL, option_flag, &no_lines, "read no DWARF: no files, lines or inlined frames"},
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
    auto_ptr(engine) engine =
        file ? target_open(&target, (struct engine_options){.features = ENGINE_JIT_ONCE, .source_lines = !no_lines},
                           error)
             : NULL;
    if (!engine || !engine_start(engine, error))
        return EXIT_FAILURE;
    engine_catch_up(engine);
    struct stack_run run = {.engine = engine, .file = file, .json = json};
    bool succeeded = show_all(&run, error) && conclude(&run, error);
    g_clear_error(&run.first_failure);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command stack_command = {
    .name = "stack",
    .arguments = "TARGET",
    .summary = "every thread's stack, now",
    .details = "One thread at a time is frozen, and only while its registers and stack are copied.\n"
               "\n"
               "examples:\n"
               "  snag stack -p 1234\n"
               "  snag stack --json --cgroup /sys/fs/cgroup/system.slice/nginx.service\n",
    .run = run_stack,
};
