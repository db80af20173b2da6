#include "cli/target.h"

#include "symbols/debug_search.h"

bool option_debug_folder(const char *text, void *destination G_GNUC_UNUSED, GError **error)
{
    if (!g_file_test(text, G_FILE_TEST_IS_DIR))
        return fail(error, STATUS_USAGE, "'%s' is not a folder", text);
    debug_search_add_folder(text);
    return true;
}

void target_deinit(struct target *target)
{
    g_clear_pointer(&target->pids, g_array_unref);
    g_clear_pointer(&target->tids, g_array_unref);
    g_clear_pointer(&target->cgroups, g_ptr_array_unref);
}

bool target_is_given(const struct target *target, const struct operands *operands)
{
    return target->pids || target->tids || target->cgroups || target->all || operands->command;
}

bool target_check(struct target *target, const struct operands *operands, GError **error)
{
    target->command = operands->command;
    if (!target_is_given(target, operands))
        return fail(error, STATUS_USAGE, "no target; give -p PID, -t TID, --cgroup PATH, -a or -- COMMAND");
    if (target->all && (target->pids || target->tids || target->cgroups))
        return fail(error, STATUS_USAGE, "-a covers every process; leave out -p, -t and --cgroup");
    if (target->command && (target->pids || target->tids))
        return fail(error, STATUS_USAGE, "give either a command to launch or -p and -t, not both");
    if (target->user && !target->command)
        return fail(error, STATUS_USAGE, "--user is for a command that snag launches; give one after --");
    return true;
}

static bool add_ids(struct engine *engine, const GArray *ids, bool (*add)(struct targets *, pid_t, GError **),
                    GError **error)
{
    for (size_t i = 0; ids && i < ids->len; i++) {
        g_autoptr(GError) refusal = NULL;
        if (!add(engine_targets(engine), g_array_index(ids, pid_t, i), &refusal) &&
            refusal->code != STATUS_ALREADY_EXISTS) {
            g_propagate_error(error, g_steal_pointer(&refusal));
            return false;
        }
    }
    return true;
}

struct engine *target_open(const struct target *target, struct engine_options options, GError **error)
{
    options.follow |= target->follow;
    options.wide |= target->all || target->cgroups;
    auto_ptr(engine) engine = engine_create(&options, error);
    struct launch_request launch = {.argv = target->command,
                                    .user = target->user,
                                    .stdio = target->stdio,
                                    .own_session = target->own_session,
                                    .is_no_target = target->cgroups};
    if (!engine || (target->command && !engine_launch(engine, &launch, error)) ||
        !add_ids(engine, target->pids, targets_add_process, error) ||
        !add_ids(engine, target->tids, targets_add_thread, error) ||
        (target->all && !targets_add_all(engine_targets(engine), error)))
        return NULL;
    for (size_t i = 0; target->cgroups && i < target->cgroups->len; i++) {
        if (!targets_add_cgroup(engine_targets(engine), target->cgroups->pdata[i], error))
            return NULL;
    }
    return g_steal_pointer(&engine);
}
