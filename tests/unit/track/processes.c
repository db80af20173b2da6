/* The test's own process is adopted, and all that follows is made up, with ids that no process can have. */
#include "track/processes.h"

#include <criterion/criterion.h>

#include "base/clock.h"
#include "track/files.h"
#include "track/jobs.h"

enum {
    CHILD = 5000000,
    IDS = 12,
};

static struct tracking tracking;
static GString *heard;      /* a letter for each announcement */
static GHashTable *present; /* the set of pids that have begun and not gone */
static uint64_t now_ns;

static void hear(void *user G_GNUC_UNUSED, const struct announcement *news)
{
    static const char letters[] = {
        [PROCESS_BEGAN] = 'B',          [PROCESS_FORKED_STRAY] = 'S',    [PROCESS_MAPPED] = 'M',
        [PROCESS_UNMAPPED] = 'U',       [PROCESS_THREAD_BEGAN] = 't',    [PROCESS_THREAD_ENDED] = 'e',
        [PROCESS_PROGRAM_ENDING] = 'P', [PROCESS_NEW_MAIN_THREAD] = 'N', [PROCESS_GONE] = 'G'};
    g_string_append_c(heard, letters[news->kind]);
    if (news->kind == PROCESS_BEGAN)
        cr_assert(g_hash_table_add(present, GINT_TO_POINTER(news->pid)));
    if (news->kind == PROCESS_GONE)
        cr_assert(g_hash_table_remove(present, GINT_TO_POINTER(news->pid)));
}

static void set_up(void)
{
    struct registry *registry = registry_create();
    tracking = (struct tracking){registry,         files_create(),     jobs_create(registry),
                                 tallies_create(), announcer_create(), .follows_forks = true};
    heard = g_string_new("");
    present = g_hash_table_new(NULL, NULL);
    announcer_subscribe(tracking.announcer, hear, NULL);
    cr_assert(processes_adopt(&tracking, getpid(), NULL));
    g_string_truncate(heard, 0);
    now_ns = clock_now_ns();
}

static void tear_down(void)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(tracking.registry);
    for (size_t i = 0; i < contexts->len; i++)
        processes_remove(&tracking, contexts->pdata[i], false);
    cr_expect_eq(g_hash_table_size(present), 0);
    announcer_destroy(tracking.announcer);
    jobs_destroy(tracking.jobs);
    registry_destroy(tracking.registry);
    files_destroy(tracking.files);
    tallies_destroy(tracking.tallies);
    g_string_free(heard, true);
    g_hash_table_unref(present);
}

TestSuite(processes, .init = set_up, .fini = tear_down);

static enum change_outcome apply(const struct change *facts, const char *name)
{
    g_autofree struct change *change = g_malloc(sizeof *change + strlen(name) + 1);
    *change = *facts;
    change->time_ns = facts->time_ns ?: ++now_ns;
    change->mapping.path = memcpy(change->name, name, strlen(name) + 1);
    return processes_apply(&tracking, change);
}

static enum change_outcome fork_from(pid_t parent, pid_t pid, pid_t tid)
{
    return apply(&(struct change){CHANGE_FORK, .pid = pid, .tid = tid, .parent_pid = parent, .parent_tid = parent}, "");
}

static enum change_outcome end_thread(pid_t pid, pid_t tid)
{
    return apply(&(struct change){CHANGE_EXIT, .pid = pid, .tid = tid}, "");
}

static void run_program(pid_t pid, const char *name)
{
    apply(&(struct change){CHANGE_EXEC, .pid = pid, .tid = pid}, name);
}

static void map(pid_t pid, uint64_t start, const char *name)
{
    apply(&(struct change){CHANGE_MAPPING, .pid = pid, .tid = pid, .mapping = {start, .end = start + 0x1000}}, name);
}

static struct context *context_of(pid_t pid)
{
    return registry_find_process(tracking.registry, pid);
}

Test(processes, a_child_has_its_parents_modules_until_its_exec)
{
    fork_from(getpid(), CHILD, CHILD);
    cr_assert_eq(tracked_of(context_of(CHILD))->mapped->len, tracked_of(context_of(getpid()))->mapped->len);
    run_program(CHILD, "other");
    map(CHILD, 0x1000, "[one]");
    cr_assert_str_eq(context_of(CHILD)->comm, "other");
    cr_assert_eq(tracked_of(context_of(CHILD))->mapped->len, 1);
    end_thread(CHILD, CHILD);
    cr_assert_null(context_of(CHILD));
    cr_assert_str_eq(heard->str, "BPMePG");
}

Test(processes, a_module_goes_when_another_takes_its_last_place)
{
    fork_from(getpid(), CHILD, CHILD);
    map(CHILD, 0x1000, "[one]");
    map(CHILD, 0x8000, "[one]");
    map(CHILD, 0x1000, "[two]");
    cr_assert_str_eq(heard->str, "BMM");
    uint64_t before_ns = now_ns;
    map(CHILD, 0x8000, "[two]");
    cr_assert_str_eq(heard->str, "BMMU");
    struct region region;
    cr_assert(region_map_find(context_of(CHILD)->mappings, 0x8000, before_ns, &region));
    cr_assert_str_eq(region.module->path, "[one]");
}

Test(processes, an_exec_by_another_thread_is_a_new_main_thread)
{
    fork_from(getpid(), CHILD, CHILD);
    fork_from(CHILD, CHILD, CHILD + 1);
    end_thread(CHILD, CHILD);
    run_program(CHILD, "other");
    cr_assert_str_eq(heard->str, "BtePN");
    cr_assert(registry_find_thread(tracking.registry, CHILD) && !registry_find_thread(tracking.registry, CHILD + 1));
}

Test(processes, an_id_that_comes_back_ends_the_process_whose_exit_was_lost)
{
    fork_from(getpid(), CHILD, CHILD);
    fork_from(getpid(), CHILD, CHILD);
    cr_assert_str_eq(heard->str, "BPGB");
}

Test(processes, an_exit_right_after_an_exec_is_only_the_end_of_the_events)
{
    fork_from(getpid(), CHILD, CHILD);
    run_program(CHILD, "setuid");
    cr_assert_eq(end_thread(CHILD, CHILD), CHANGE_CUT_OFF);
    cr_assert(context_of(CHILD));
}

Test(processes, strangers_strays_and_what_the_scan_has_shown_change_nothing)
{
    cr_assert_eq(fork_from(CHILD + 1, CHILD, CHILD), CHANGE_OF_STRANGER);
    apply(&(struct change){CHANGE_EXIT, .time_ns = 1, .pid = getpid(), .tid = getpid()}, "");
    tracking.follows_forks = false;
    fork_from(getpid(), CHILD, CHILD);
    cr_assert_str_eq(heard->str, "S");
    cr_assert(!context_of(CHILD) && registry_find_thread(tracking.registry, getpid()));
}

static bool has_threads(const pid_t *owners, pid_t pid)
{
    for (size_t i = 0; i < IDS; i++) {
        if (owners[i] == pid)
            return true;
    }
    return false;
}

Test(processes, the_registry_follows_any_history_of_forks_execs_and_exits)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    pid_t owners[IDS] = {0}; /* of each thread id from CHILD on, or 0 */
    for (int turn = 0; turn < 3000; turn++) {
        int index = g_rand_int_range(random, 0, IDS);
        pid_t tid = CHILD + index, pid = owners[index], other = owners[g_rand_int_range(random, 0, IDS)];
        if (!pid && !has_threads(owners, tid)) {
            owners[index] = other && g_rand_boolean(random) ? other : tid;
            fork_from(other ?: getpid(), owners[index], tid);
        } else if (pid && g_rand_int_range(random, 0, 4)) {
            end_thread(pid, tid);
            owners[index] = 0;
        } else if (pid) {
            run_program(pid, "other");
            map(pid, 0x1000, "[one]");
            for (size_t i = 0; i < IDS; i++)
                owners[i] = owners[i] == pid ? 0 : owners[i];
            owners[pid - CHILD] = pid;
        }
        for (int i = 0; i < IDS; i++) {
            const struct invocation *thread = registry_find_thread(tracking.registry, CHILD + i);
            cr_assert_eq(thread ? thread->context->pid : 0, owners[i]);
            cr_assert_eq(context_of(CHILD + i) != NULL, has_threads(owners, CHILD + i));
        }
        cr_assert_eq(g_hash_table_size(present), registry_context_count(tracking.registry));
    }
}
