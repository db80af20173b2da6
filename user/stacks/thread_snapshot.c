#include "stacks/thread_snapshot.h"

#include "base/clock.h"
#include "kernel/looks.h"
#include "kernel/perf_group.h"
#include "kernel/ring.h"
#include "proc/process_memory.h"
#include "runtime/recipes.h"

enum {
    RING_BYTES = 4 * MAX_STACK_BYTES,
    WINDOW_BYTES = 2 * CPU_PAGE_SIZE,
    TIMER_PERIOD_US = 200,
    ROUNDS_BEFORE_TIMERS = 2,
    MAX_TIMERS = 64,
};
#define PATIENCE_NS (2 * NS_PER_SECOND)

struct snapshotter {
    struct stacks *stacks;
    const struct targets *targets;
    GThread *loader; /* sets one of the next two */
    struct kernel *kernel;
    GError *load_failure;
    struct ring samples;
    struct recipes *recipes;
    struct unwind_frame frames[UNWIND_MAX_FRAMES];
};

/* A thread, and what has been found of it. Naming can take seconds, so it waits until all have been seen. */
struct quarry {
    struct thread_snapshot snapshot;
    bool has_ended;
    int timer_fd;
    struct record *sample; /* or else the rest */
    struct thread_look *look;
    struct unwind_frame *frames;
    size_t frame_count;
    enum unwind_end end;
    struct spots spots;
};

/* A thread's memory, read a few pages at a time. */
struct window {
    struct memory memory;
    struct process_memory live;
    struct memory_piece *piece;
};

static void *load_programs(void *user)
{
    struct snapshotter *snapshotter = user;
    struct kernel_request request = {.preload = 1U << PROGRAM_LOOK, .event_ring_size = RING_BYTES, .has_trails = true};
    snapshotter->kernel = kernel_load(&request, &snapshotter->load_failure);
    return NULL;
}

struct snapshotter *snapshotter_create(void)
{
    struct snapshotter *snapshotter = g_new0(struct snapshotter, 1);
    snapshotter->loader = g_thread_new("snag-loader", load_programs, snapshotter);
    return snapshotter;
}

bool snapshotter_start(struct snapshotter *snapshotter, struct stacks *stacks, const struct targets *targets,
                       GError **error)
{
    snapshotter->stacks = stacks;
    snapshotter->targets = targets;
    stacks_expect_kernel_frames(stacks);
    g_clear_pointer(&snapshotter->loader, g_thread_join);
    struct kernel *kernel = snapshotter->kernel;
    if (!kernel) {
        g_propagate_error(error, g_steal_pointer(&snapshotter->load_failure));
        return false;
    }
    snapshotter->recipes = recipes_create(kernel_map(kernel, "recipes"));
    /* Each timer is opened on one thread, so its BPF program need not filter by process. */
    kernel_state(kernel)->active = kernel_state(kernel)->all_processes = true;
    return ring_init(&snapshotter->samples, kernel_map(kernel, "events"), RING_BYTES, RING_BYTES, error);
}

void snapshotter_destroy(struct snapshotter *snapshotter)
{
    g_clear_pointer(&snapshotter->loader, g_thread_join);
    g_clear_error(&snapshotter->load_failure);
    ring_deinit(&snapshotter->samples);
    g_clear_pointer(&snapshotter->recipes, recipes_destroy);
    g_clear_pointer(&snapshotter->kernel, kernel_destroy);
    g_free(snapshotter);
}

static size_t read_window(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    const struct window *window = (const struct window *)memory;
    const struct memory *live = &window->live.memory;
    struct memory_piece *piece = window->piece;
    if (address - piece->address >= piece->size) {
        piece->address = address - address % CPU_PAGE_SIZE;
        piece->size = live->read(live, piece->address, (void *)piece->bytes, WINDOW_BYTES);
    }
    uint64_t offset = address - piece->address;
    if (offset + size > piece->size)
        return live->read(live, address, buffer, size);
    memcpy(buffer, piece->bytes + offset, size);
    return size;
}

static bool is_settled(const struct quarry *quarry)
{
    return quarry->snapshot.is_taken || quarry->has_ended;
}

static void forget_attempt(struct quarry *quarry)
{
    g_clear_pointer(&quarry->look, g_free);
    g_clear_pointer(&quarry->frames, g_free);
    spots_deinit(&quarry->spots);
}

static void begin_attempt(struct snapshotter *snapshotter, struct quarry *quarry, const struct thread_look *look)
{
    if (!look || !look->is_still)
        return;
    quarry->look = g_memdup2(look, sizeof *look + look->kernel_depth * sizeof(uint64_t));
    if (!look->has_user_stack)
        return;
    const struct invocation *thread = quarry->snapshot.invocation;
    uint8_t bytes[WINDOW_BYTES];
    struct window stack = {{read_window}, process_memory_of(thread->tid), &(struct memory_piece){.bytes = bytes}};
    struct registers registers = look_registers(look);
    quarry->end = stacks_unwind(snapshotter->stacks, thread->context, &registers, &stack.memory, snapshotter->frames,
                                NULL, &quarry->frame_count);
    quarry->frames = g_memdup2(snapshotter->frames, quarry->frame_count * sizeof *quarry->frames);
    quarry->spots = stacks_find_spots(snapshotter->stacks,
                                      (struct walked){thread->context, &registers, &stack.memory, quarry->frames,
                                                      quarry->frame_count, .is_whole = quarry->end == UNWIND_ROOT});
}

static void end_attempt(struct quarry *quarry, const struct thread_look *look)
{
    quarry->snapshot.is_taken = quarry->look && look_still_holds(quarry->look, look);
    if (quarry->snapshot.is_taken)
        fd_clear(&quarry->timer_fd);
    else
        forget_attempt(quarry);
}

/* For all the quarries of a process at once, or for one alone, which leaves it less time to run in between. */
static bool attempt(struct snapshotter *snapshotter, struct quarry *quarries, size_t count, GError **error)
{
    const struct invocation *first = quarries->snapshot.invocation;
    pid_t pid = first->context->pid, tid = count == 1 ? first->tid : 0;
    auto_ptr(looks) before = looks_take(snapshotter->kernel, pid, tid, error);
    if (!before)
        return false;
    for (size_t i = 0; i < count; i++)
        begin_attempt(snapshotter, &quarries[i], looks_find(before, quarries[i].snapshot.invocation->tid));
    auto_ptr(looks) after = looks_take(snapshotter->kernel, pid, tid, error);
    if (!after)
        return false;
    for (size_t i = 0; i < count; i++)
        end_attempt(&quarries[i], looks_find(after, quarries[i].snapshot.invocation->tid));
    /* A walk of a whole process can break off where a thread exits, so only this shows that one has ended. */
    quarries->has_ended = tid && !looks_find(after, tid);
    return true;
}

static bool start_timer(struct snapshotter *snapshotter, struct quarry *quarry, GError **error)
{
    int program_fd = kernel_program(snapshotter->kernel, PROGRAM_TIMER, false, error);
    if (program_fd < 0)
        return false;
    struct perf_event_attr timer = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK, .sample_period = TIMER_PERIOD_US * NS_PER_US};
    quarry->timer_fd = perf_open_with_program(timer, quarry->snapshot.invocation->tid, program_fd);
    return quarry->timer_fd >= 0 || errno == ESRCH || fail_errno(error, "cannot open a timer for a running thread");
}

static int compare_tid_with_quarry(const void *tid, const void *quarry)
{
    return *(const pid_t *)tid - ((const struct quarry *)quarry)->snapshot.invocation->tid;
}

static void take_samples(struct snapshotter *snapshotter, GArray *quarries)
{
    size_t size;
    for (const struct record *record; (record = ring_peek(&snapshotter->samples, &size));
         ring_consume(&snapshotter->samples)) {
        struct quarry *quarry =
            bsearch(&record->thread.tid, quarries->data, quarries->len, sizeof *quarry, compare_tid_with_quarry);
        if (!quarry || is_settled(quarry) || record->kind != RECORD_TIMER)
            continue;
        fd_clear(&quarry->timer_fd);
        quarry->sample = g_memdup2(record, size);
        quarry->snapshot.is_taken = true;
    }
}

/* `*is_over` tells whether all are settled. */
static bool pursue(struct snapshotter *snapshotter, GArray *quarries, bool uses_timers, bool *is_over, GError **error)
{
    size_t unsettled = 0;
    for (size_t i = 0; i < quarries->len; i++) {
        struct quarry *quarry = &g_array_index(quarries, struct quarry, i);
        if (!is_settled(quarry) && !attempt(snapshotter, quarry, 1, error))
            return false;
        if (is_settled(quarry))
            continue;
        bool needs_timer = uses_timers && unsettled < MAX_TIMERS && quarry->timer_fd < 0;
        if (needs_timer && !start_timer(snapshotter, quarry, error))
            return false;
        unsettled++;
    }
    if (unsettled && uses_timers) {
        g_usleep(TIMER_PERIOD_US);
        take_samples(snapshotter, quarries);
    }
    *is_over = !unsettled;
    return true;
}

static void name_stacks(struct stacks *stacks, struct quarry *quarry)
{
    struct thread_snapshot *snapshot = &quarry->snapshot;
    const struct record *sample = quarry->sample;
    if (sample) {
        snapshot->state = 'R';
        snapshot->own_sp = sample->switches.goroutine_sp ?: sample->thread.registers[REGISTER_SP];
        snapshot->system_call = sample->kernel_depth ? (int64_t)sample->amount : -1;
        snapshot->user =
            stacks_user_part(stacks, snapshot->invocation->context, sample, (struct stack_origin){0}).stack;
        snapshot->kernel =
            stacks_of_kernel(stacks, NULL, record_section(sample, SECTION_KERNEL_FRAMES).bytes, sample->kernel_depth);
    } else {
        const struct thread_look *look = quarry->look;
        snapshot->state = look->state;
        snapshot->own_sp = quarry->frame_count > 1 ? quarry->frames[quarry->frame_count - 2].frame_address - 1 : 0;
        snapshot->system_call = look->has_user_stack ? look->system_call : -1;
        if (look->has_user_stack)
            snapshot->user = stacks_name(stacks, snapshot->invocation->context, quarry->frames, quarry->frame_count,
                                         quarry->end, &quarry->spots);
        snapshot->kernel = stacks_of_kernel(stacks, NULL, look_kernel_frames(look), look->kernel_depth);
    }
    snapshot->is_whole = !stack_is_incomplete(snapshot->user);
}

static void quarry_deinit(void *pointer)
{
    struct quarry *quarry = pointer;
    forget_attempt(quarry);
    fd_clear(&quarry->timer_fd);
    g_free(quarry->sample);
}

static int compare_quarries(const void *first, const void *second)
{
    return compare_tid_with_quarry(&((const struct quarry *)first)->snapshot.invocation->tid, second);
}

static GArray *list_quarries(const struct targets *targets, const struct context *context)
{
    GArray *quarries = g_array_new(false, false, sizeof(struct quarry));
    g_array_set_clear_func(quarries, quarry_deinit);
    g_autoptr(GPtrArray) threads = context_invocations(context);
    for (size_t i = 0; i < threads->len; i++) {
        struct quarry quarry = {.snapshot.invocation = threads->pdata[i], .timer_fd = -1};
        if (targets_cover_thread(targets, threads->pdata[i]))
            g_array_append_val(quarries, quarry);
    }
    g_array_sort(quarries, compare_quarries);
    return quarries;
}

GArray *snapshotter_take(struct snapshotter *snapshotter, struct context *context, GError **error)
{
    g_autoptr(GArray) quarries = list_quarries(snapshotter->targets, context);
    struct recipe recipe;
    if (stacks_find_recipe(snapshotter->stacks, context, &recipe))
        recipes_put(snapshotter->recipes, context, NULL, &recipe);
    if (quarries->len && !attempt(snapshotter, (struct quarry *)quarries->data, quarries->len, error))
        return NULL;
    uint64_t deadline_ns = UINT64_MAX;
    bool is_over = false;
    for (unsigned round = 0; !is_over && clock_now_ns() < deadline_ns; round++) {
        if (!pursue(snapshotter, quarries, round >= ROUNDS_BEFORE_TIMERS, &is_over, error))
            return NULL;
        if (round == ROUNDS_BEFORE_TIMERS)
            deadline_ns = clock_now_ns() + PATIENCE_NS;
    }
    for (size_t i = 0; i < quarries->len; i++)
        fd_clear(&g_array_index(quarries, struct quarry, i).timer_fd);
    GArray *snapshots = g_array_new(false, false, sizeof(struct thread_snapshot));
    for (size_t i = 0; i < quarries->len; i++) {
        struct quarry *quarry = &g_array_index(quarries, struct quarry, i);
        if (quarry->snapshot.is_taken)
            name_stacks(snapshotter->stacks, quarry);
        if (!quarry->has_ended)
            g_array_append_val(snapshots, quarry->snapshot);
    }
    return snapshots;
}
