/* All collectors, fed with made-up records. They run without BPF's maps. */
#include "collect/collectors.h"

#include <criterion/criterion.h>

#include "track/jobs.h"

enum {
    PID = 5000000,
    THREADS = 4,
};

static struct outlet outlet;
static struct shared_state shared;
static struct collector_setup setup;
static struct site_table *sites;
static struct collectors *collectors;
static GArray *seen; /* struct event, without what it points to */

static bool keep_event(struct event_sink *sink G_GNUC_UNUSED, const struct event *event, GError **error G_GNUC_UNUSED)
{
    if (event->kind == EVENT_SAMPLE)
        cr_assert_str_eq(event->stack->frame->function, "[unknown]");
    g_array_append_vals(seen, event, 1);
    return true;
}

static void set_up(void)
{
    static struct event_sink sink = {.write = keep_event};
    seen = g_array_new(false, false, sizeof(struct event));
    outlet = (struct outlet){&sink, .tallies = tallies_create(), .max_backlog = 1};
    sites = site_table_create(-1, -1, -1);
    setup = (struct collector_setup){.outlet = &outlet,
                                     .registry = registry_create(),
                                     .runtimes = runtimes_create(NULL),
                                     .installations = installations_create(sites),
                                     .shared = &shared,
                                     .maps = {.open_calls = -1, .deferred_calls = -1, .sleepers = -1, .groups = -1}};
    setup.jobs = jobs_create(setup.registry);
    setup.stacks = stacks_create(setup.runtimes, false);
    collectors = collectors_create(&setup);
}

static void tear_down(void)
{
    collectors_destroy(collectors);
    stacks_destroy(setup.stacks);
    runtimes_destroy(setup.runtimes);
    installations_destroy(setup.installations);
    site_table_destroy(sites);
    jobs_destroy(setup.jobs);
    registry_destroy(setup.registry);
    tallies_destroy(outlet.tallies);
    g_array_unref(seen);
}

TestSuite(collectors, .init = set_up, .fini = tear_down);

static const struct event *event_at(size_t index)
{
    cr_assert_lt(index, seen->len);
    return &g_array_index(seen, struct event, index);
}

static void sample(enum record_kind kind, pid_t tid, uint64_t time_ns)
{
    struct {
        struct record record;
        uint64_t stack;
    } taken = {.record = {time_ns, kind, RECORD_HAS_USER_STACK, .thread = {.pid = PID, .tid = tid}}};
    taken.record.thread.registers[REGISTER_PC] = 0x1000;
    taken.record.stack[PIECE_PRESENT] = (struct stack_piece){0x8000, sizeof taken.stack};
    collectors_take(collectors, NULL, &taken.record);
}

Test(collectors, a_tick_is_a_sample_of_weight_one)
{
    sample(RECORD_TIMER, PID + 1, 7);
    cr_assert(event_at(0)->weight == 1 && event_at(0)->time_ns == 7 && event_at(0)->thread.tid == PID + 1);
    cr_assert_eq(collectors_oldest_held(collectors), UINT64_MAX);
}

Test(collectors, waits_add_up_whatever_cuts_them_and_lie_within_their_interval)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    bool is_waiting[THREADS] = {0};
    uint64_t waited[THREADS] = {0}, cut_ns = 0, now_ns = 0;
    for (size_t turn = 0, checked = 0; turn <= 3000; turn++) {
        uint64_t step_ns = g_rand_int_range(random, 1, 1000);
        now_ns += step_ns;
        for (int i = 0; i < THREADS; i++)
            waited[i] += is_waiting[i] * step_ns;
        int thread = g_rand_int_range(random, 0, THREADS + 1);
        bool cuts = thread == THREADS || turn == 3000;
        if (cuts)
            collectors_flush(collectors, now_ns, turn == 3000 ? FLUSH_RUN : FLUSH_INTERVAL);
        else
            sample((is_waiting[thread] ^= 1) ? RECORD_SWITCH_OUT : RECORD_SWITCH_IN, PID + thread, now_ns);
        for (; checked < seen->len; checked++) {
            const struct event *event = event_at(checked);
            cr_assert(event->kind != EVENT_SAMPLE || event->time_ns - event->weight >= cut_ns);
            waited[event->thread.tid % THREADS] -= event->weight;
        }
        cut_ns = cuts ? now_ns : cut_ns;
    }
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(waited[i], 0);
}

Test(collectors, a_wait_keeps_its_stack_when_the_table_is_renewed)
{
    sample(RECORD_SWITCH_OUT, PID, 10);
    collectors_bound_stacks(collectors, UINT64_MAX);
    sample(RECORD_SWITCH_IN, PID, 25);
    cr_assert(event_at(0)->kind == EVENT_FORGET_STACKS && event_at(1)->weight == 15);
}

Test(collectors, a_wait_ends_with_its_process)
{
    sample(RECORD_SWITCH_OUT, PID + 1, 10);
    collectors_hear(collectors, &(struct announcement){PROCESS_PROGRAM_ENDING, PID, .time_ns = 30});
    collectors_flush(collectors, 1000, FLUSH_RUN);
    cr_assert(seen->len == 1 && event_at(0)->weight == 20);
}

static uint32_t install_a_function(void)
{
    static struct plan_function function = {.name = "f"};
    static struct site site = {.function = &function};
    static GArray only_site = {(char *)&site, 1};
    static struct plan plan = {.sites = &only_site};
    static struct probe probe = {.breakpoint.action = BREAKPOINT_LOG};
    static struct installation installation = {&probe, &plan, .module_name = "app"};
    return installation.first_site = site_table_reserve(sites, 1, &installation);
}

static void pass(uint32_t site, enum record_kind kind, uint64_t frame)
{
    collectors_take(collectors, NULL,
                    &(struct record){1,
                                     kind,
                                     RECORD_ON_THREAD_STACK,
                                     site,
                                     {.pid = PID, .tid = PID},
                                     .frame = frame,
                                     .function = site,
                                     .entry_site = site});
}

Test(collectors, each_call_ends_once_at_its_own_depth)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint32_t site = install_a_function();
    GString *expected = g_string_new(""), *got = g_string_new("");
    int depth = 0;
    for (int turn = 0; turn < 2000; turn++) {
        if (!depth || g_rand_int_range(random, 0, 5) < 3) {
            g_string_append_printf(expected, " call %d", depth);
            pass(site, RECORD_CALL, 100000 - 16 * depth++);
            continue;
        }
        while (depth > 1 && g_rand_int_range(random, 0, 4) == 0)
            g_string_append_printf(expected, " unwound %d", --depth);
        g_string_append_printf(expected, " return %d", --depth);
        pass(site, RECORD_RETURN, 100000 - 16 * depth);
    }
    while (depth)
        g_string_append_printf(expected, " unwound %d", --depth);
    collectors_hear(collectors, &(struct announcement){PROCESS_PROGRAM_ENDING, PID, .has_ended = true});
    for (size_t i = 0; i < seen->len; i++) {
        const struct event *event = event_at(i);
        const char *end = event->call.how == RETURN_UNWOUND ? "unwound" : "return";
        g_string_append_printf(got, " %s %u", event->kind == EVENT_CALL ? "call" : end, event->call.depth);
    }
    cr_assert_str_eq(got->str, expected->str);
    g_string_free(expected, true);
    g_string_free(got, true);
}

Test(collectors, a_call_that_is_open_at_the_end_is_counted_and_not_called_unwound)
{
    pass(install_a_function(), RECORD_CALL, 4096);
    collectors_flush(collectors, 9, FLUSH_RUN);
    const struct summary_event *summary = tallies_summary(outlet.tallies);
    cr_assert(seen->len == 1 && summary->trouble_count == 1 && summary->troubles[0].count == 1);
}
