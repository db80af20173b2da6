#include "debug/suspender.h"

#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "debug/step_probes.h"
#include "kernel/looks.h"
#include "kernel/map.h"
#include "kernel/perf_group.h"
#include "proc/proc.h"

enum {
    LONGEST_PAUSE_MS = 250,
    LONGEST_CHASING_PAUSE_MS = 32,
    /* For how many rounds a thread may run without meeting a uprobe, before the signal is tried. */
    ROUNDS_BEFORE_SIGNAL = 5,
    TIMER_PERIOD_US = 50,
};
/* A thread may have been stopped by a uprobe just as its pursuit was cancelled, and that hit needs its site. */
#define LINGER_NS (250 * NS_PER_MS)

struct pursuit {
    const struct invocation *invocation;
    struct hunt *hunt;
    bool is_parked;
    struct thread_registers registers; /* if it is */
    uint64_t switches;                 /* at the last look */
    unsigned running_rounds;
    bool has_hold; /* of the tracer's, which stops it without a uprobe */
    int timer_fd;
};

/* The pursuits in one context, and their uprobes. */
struct hunt {
    uint64_t context_id;
    GHashTable *pursuits;   /* a set */
    struct step_probes net; /* for those that sleep */
    struct step_probes chase;
    uint64_t needed_ns;
};

struct suspender {
    struct engine *engine;
    struct suspender_observer observer;
    int pursued_fd;
    GHashTable *pursuits; /* tid -> struct pursuit */
    GHashTable *hunts;    /* context id -> struct hunt */
    unsigned timer, pause_ms;
};

static void hunt_destroy(void *pointer)
{
    struct hunt *hunt = pointer;
    step_probes_deinit(&hunt->net);
    step_probes_deinit(&hunt->chase);
    g_hash_table_unref(hunt->pursuits);
    g_free(hunt);
}

static struct hunt *hunt_in(struct suspender *suspender, struct context *context)
{
    struct hunt *hunt = g_hash_table_lookup(suspender->hunts, &context->id);
    if (hunt)
        return hunt;
    hunt = g_new(struct hunt, 1);
    *hunt = (struct hunt){.context_id = context->id, .pursuits = g_hash_table_new(NULL, NULL)};
    struct probe_request request = {
        .only_pursued = true, .on_stop = suspender->observer.on_caught, .user = suspender->observer.user};
    step_probes_init(&hunt->net, engine_probes(suspender->engine), context, request);
    step_probes_init(&hunt->chase, engine_probes(suspender->engine), context, request);
    g_hash_table_insert(suspender->hunts, &hunt->context_id, hunt);
    return hunt;
}

static struct pursuit *find(const struct suspender *suspender, pid_t tid)
{
    return g_hash_table_lookup(suspender->pursuits, GINT_TO_POINTER(tid));
}

void suspender_cancel(struct suspender *suspender, pid_t tid)
{
    struct pursuit *pursuit = find(suspender, tid);
    if (!pursuit)
        return;
    map_delete(suspender->pursued_fd, &tid);
    fd_clear(&pursuit->timer_fd);
    if (pursuit->has_hold)
        tracer_release(engine_tracer(suspender->engine), tid);
    pursuit->hunt->needed_ns = clock_now_ns();
    g_hash_table_remove(pursuit->hunt->pursuits, pursuit);
    g_hash_table_remove(suspender->pursuits, GINT_TO_POINTER(tid));
}

bool suspender_take_over(struct suspender *suspender, pid_t tid)
{
    struct pursuit *pursuit = find(suspender, tid);
    if (!pursuit || !pursuit->has_hold || !tracer_is_stopped(engine_tracer(suspender->engine), tid))
        return false;
    pursuit->has_hold = false;
    suspender_cancel(suspender, tid);
    return true;
}

const struct thread_registers *suspender_parked_registers(const struct suspender *suspender, pid_t tid)
{
    const struct pursuit *pursuit = find(suspender, tid);
    return pursuit && pursuit->is_parked ? &pursuit->registers : NULL;
}

static bool take_hold(struct suspender *suspender, struct pursuit *pursuit, enum suspend_way way, GError **error)
{
    const struct invocation *thread = pursuit->invocation;
    pursuit->has_hold = tracer_suspend(engine_tracer(suspender->engine), thread->context->pid, thread->tid, way, error);
    return pursuit->has_hold;
}

/* If snag dies between the signal and the stop, the signal goes to the thread, which must take no notice of it. */
static bool ignores_signal(pid_t tid)
{
    struct proc_status status;
    return proc_read_status(tid, &status, NULL) &&
           !((status.caught_signals | status.blocked_signals) >> (SIGURG - 1) & 1);
}

static bool stop_by_signal(struct suspender *suspender, struct pursuit *pursuit, GError **error)
{
    pid_t tid = pursuit->invocation->tid;
    if (!ignores_signal(tid))
        return true;
    int program_fd = kernel_program(engine_kernel(suspender->engine), PROGRAM_INTERRUPT, false, error);
    if (program_fd < 0 || !take_hold(suspender, pursuit, SUSPEND_AT_SIGNAL, error))
        return false;
    struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_CPU_CLOCK,
                                    .sample_period = TIMER_PERIOD_US * NS_PER_US,
                                    .exclude_kernel = true};
    pursuit->timer_fd = perf_open_with_program(timer, tid, program_fd);
    return pursuit->timer_fd >= 0 || fail_errno(error, "cannot open a timer to stop thread %d", tid);
}

/* One look at the threads of a hunt. */
struct round {
    struct suspender *suspender;
    struct hunt *hunt;
    const struct looks *looks;
    GHashTable *ready; /* a set of the addresses that the net covered before the look */
    bool has_covered_handlers;
    bool is_chasing;
};

static void set_parked(struct suspender *suspender, struct pursuit *pursuit, const struct thread_look *look)
{
    pursuit->is_parked = look != NULL;
    if (look) {
        pursuit->registers = (struct thread_registers){.in_system_call = look->system_call >= 0};
        memcpy(pursuit->registers.general, look->registers, sizeof pursuit->registers.general);
        pursuit->registers.thread_pointer = look->thread_pointer;
    }
    suspender->observer.on_parking_changed(suspender->observer.user, pursuit->invocation->tid);
}

static void cover_handlers(struct round *round)
{
    const uint64_t *handlers = looks_handlers(round->looks);
    for (size_t i = 0; handlers && !round->has_covered_handlers && i < SIGNAL_COUNT; i++) {
        if (handlers[i] > (uintptr_t)SIG_IGN)
            step_probes_watch(&round->hunt->net, handlers[i], NULL);
    }
    round->has_covered_handlers = true;
}

/* It may have left between the look and the uprobe, so only a later look can park it. */
static void catch_sleeper(struct round *round, struct pursuit *pursuit, const struct thread_look *look)
{
    uint64_t pc = look->registers[REGISTER_PC];
    cover_handlers(round);
    if (g_hash_table_contains(round->ready, GSIZE_TO_POINTER(pc)))
        set_parked(round->suspender, pursuit, look);
    else
        step_probes_watch_known(&round->hunt->net, pc, NULL);
}

static bool chase(struct round *round, struct pursuit *pursuit, const struct thread_look *look, GError **error)
{
    struct step_probes *probes = &round->hunt->chase;
    uint64_t pc = look->registers[REGISTER_PC];
    if (step_probes_are_full(probes))
        step_probes_clear(probes);
    /* The pc of a thread that is on a CPU is an earlier one, and the code there may have been replaced since. */
    bool is_covered = (look->is_still ? step_probes_watch_known : step_probes_watch)(probes, pc, NULL);
    pursuit->running_rounds += look->state == 'R';
    bool is_out_of_reach = !is_covered && look->system_call < 0 && pursuit->running_rounds >= ROUNDS_BEFORE_SIGNAL;
    return !is_out_of_reach || pursuit->has_hold || stop_by_signal(round->suspender, pursuit, error);
}

static bool has_moved(const struct pursuit *pursuit, const struct thread_look *look)
{
    return look->registers[REGISTER_PC] != pursuit->registers.general[REGISTER_PC] ||
           look->registers[REGISTER_SP] != pursuit->registers.general[REGISTER_SP];
}

/* Parked there, a launched command would take what is typed at the prompt. That read restarts without a trace. */
static bool reads_own_terminal(const struct thread_look *look)
{
    if ((look->system_call != SYS_read && look->system_call != SYS_readv) || !isatty(STDIN_FILENO))
        return false;
    g_autofree char *path = g_strdup_printf("/proc/%u/fd/%u", look->tid, (unsigned)look->registers[REGISTER_ARGUMENT]);
    g_autofree char *theirs = g_file_read_link(path, NULL), *ours = g_file_read_link("/proc/self/fd/0", NULL);
    return ours && !g_strcmp0(theirs, ours);
}

/* Outside a system call, a short sleep may be one inside a uprobe's own handling, and a long one is a page fault. */
static bool sleeps(const struct pursuit *pursuit, const struct thread_look *look)
{
    bool is_off_cpu = look->is_still && (look->state == 'S' || look->state == 'D');
    return is_off_cpu && (look->system_call >= 0 || look->switches == pursuit->switches);
}

static bool advance(struct round *round, struct pursuit *pursuit, GError **error)
{
    const struct thread_look *look = looks_find(round->looks, pursuit->invocation->tid);
    if (pursuit->is_parked && (!look || look->is_traced || !has_moved(pursuit, look)))
        return true;
    if (pursuit->is_parked)
        set_parked(round->suspender, pursuit, NULL);
    bool is_asleep = look && sleeps(pursuit, look);
    bool may_interrupt = look && (look->state == 'T' || (is_asleep && reads_own_terminal(look)));
    pursuit->switches = look ? look->switches : 0;
    bool has_advanced = true;
    if (may_interrupt && !pursuit->has_hold)
        has_advanced = take_hold(round->suspender, pursuit, SUSPEND_NOW, error);
    else if (is_asleep)
        catch_sleeper(round, pursuit, look);
    else if (look && look->has_user_stack && look->state != 't')
        has_advanced = chase(round, pursuit, look, error);
    round->is_chasing |= !pursuit->is_parked;
    return has_advanced;
}

static void give_up(struct suspender *suspender, pid_t tid, const GError *why)
{
    suspender_cancel(suspender, tid);
    suspender->observer.on_given_up(suspender->observer.user, tid, why);
}

static struct round run_round(struct suspender *suspender, struct hunt *hunt)
{
    g_autoptr(GHashTable) ready = step_probes_covered(&hunt->net);
    g_autoptr(GError) failure = NULL;
    auto_ptr(looks) looks = looks_take(engine_kernel(suspender->engine), hunt->net.context->pid, 0, &failure);
    struct round round = {.suspender = suspender, .hunt = hunt, .looks = looks, .ready = ready};
    g_autoptr(GList) pursuits = g_hash_table_get_keys(hunt->pursuits);
    for (GList *link = pursuits; link; link = link->next) {
        struct pursuit *pursuit = link->data;
        g_autoptr(GError) why = NULL;
        if (!looks || !advance(&round, pursuit, &why))
            give_up(suspender, pursuit->invocation->tid, why ? why : failure);
    }
    return round;
}

static void schedule(struct suspender *suspender, unsigned pause_ms);

static gboolean on_timer(void *user)
{
    struct suspender *suspender = user;
    suspender->timer = 0;
    engine_catch_up(suspender->engine);
    bool is_chasing = false;
    g_autoptr(GList) hunts = g_hash_table_get_values(suspender->hunts);
    for (GList *link = hunts; link; link = link->next) {
        struct hunt *hunt = link->data;
        struct round round = g_hash_table_size(hunt->pursuits) ? run_round(suspender, hunt) : (struct round){0};
        is_chasing |= round.is_chasing;
        /* The probes of a chase sit in hot code, where every other thread pays for them. */
        if (!round.is_chasing)
            step_probes_clear(&hunt->chase);
        if (!g_hash_table_size(hunt->pursuits) && hunt->needed_ns + LINGER_NS < clock_now_ns())
            g_hash_table_remove(suspender->hunts, &hunt->context_id);
    }
    unsigned pause_ms = is_chasing ? CLAMP(suspender->pause_ms * 2, 1, LONGEST_CHASING_PAUSE_MS) : LONGEST_PAUSE_MS;
    if (g_hash_table_size(suspender->hunts))
        schedule(suspender, pause_ms);
    return G_SOURCE_REMOVE;
}

static void schedule(struct suspender *suspender, unsigned pause_ms)
{
    g_clear_handle_id(&suspender->timer, g_source_remove);
    suspender->pause_ms = pause_ms;
    suspender->timer = g_timeout_add(pause_ms, on_timer, suspender);
}

bool suspender_pursue(struct suspender *suspender, const struct invocation *invocation, GError **error)
{
    pid_t tid = invocation->tid;
    bool may_be_held;
    if (!tracer_check_stoppable(tid, &may_be_held, error))
        return false;
    if (!map_put(suspender->pursued_fd, &tid, &tid))
        return fail_errno(error, "cannot suspend more than %d threads", MAX_TARGETS);
    struct pursuit *pursuit = g_new(struct pursuit, 1);
    *pursuit = (struct pursuit){invocation, hunt_in(suspender, invocation->context), .timer_fd = -1};
    g_hash_table_insert(suspender->pursuits, GINT_TO_POINTER(tid), pursuit);
    g_hash_table_add(pursuit->hunt->pursuits, pursuit);
    if (may_be_held)
        take_hold(suspender, pursuit, SUSPEND_IF_HELD, NULL);
    if (!suspender->timer || suspender->pause_ms)
        schedule(suspender, 0);
    return true;
}

struct suspender *suspender_create(struct engine *engine, const struct suspender_observer *observer)
{
    struct suspender *suspender = g_new(struct suspender, 1);
    *suspender = (struct suspender){
        .engine = engine,
        .observer = *observer,
        .pursued_fd = kernel_map(engine_kernel(engine), "pursued_threads"),
        .pursuits = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .hunts = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, hunt_destroy),
    };
    return suspender;
}

void suspender_destroy(struct suspender *suspender)
{
    g_autoptr(GList) tids = g_hash_table_get_keys(suspender->pursuits);
    for (GList *link = tids; link; link = link->next)
        suspender_cancel(suspender, GPOINTER_TO_INT(link->data));
    g_clear_handle_id(&suspender->timer, g_source_remove);
    g_hash_table_unref(suspender->hunts);
    g_hash_table_unref(suspender->pursuits);
    g_free(suspender);
}
