#include "kernel/kernel.h"

#include <bpf/bpf.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "kernel/uprobe_multi.h"
#include "snag.skel.h"

/* The engine is woken when this share of the event ring has filled. */
enum {
    WAKE_FRACTION = 8
};

static const struct {
    const char *name;
    const char *tracepoint;
    bool is_uprobe;
} catalogue[PROGRAM_IDS] = {
    [PROGRAM_COUNT] = {.name = "count", .is_uprobe = true},
    [PROGRAM_TIME_CALL] = {.name = "time_call", .is_uprobe = true},
    [PROGRAM_GROUP] = {.name = "group", .is_uprobe = true},
    [PROGRAM_PROBE] = {.name = "probe", .is_uprobe = true},
    [PROGRAM_GATE] = {.name = "gate", .is_uprobe = true},
    [PROGRAM_COPY_GUARD] = {.name = "copy_guard", .is_uprobe = true},
    [PROGRAM_LOOK] = {.name = "look"},
    [PROGRAM_INTERRUPT] = {.name = "interrupt"},
    [PROGRAM_BREAKPOINT] = {.name = "breakpoint"},
    [PROGRAM_PLAIN_BREAKPOINT] = {.name = "plain_breakpoint"},
    [PROGRAM_TIMER] = {.name = "timer"},
    [PROGRAM_TASK_SWITCH] = {.name = "task_switch", .tracepoint = "sched_switch"},
    [PROGRAM_TASK_FORK] = {.name = "task_fork", .tracepoint = "sched_process_fork"},
    [PROGRAM_TASK_EXEC] = {.name = "task_exec", .tracepoint = "sched_process_exec"},
    [PROGRAM_TASK_EXIT] = {.name = "task_exit", .tracepoint = "sched_process_exit"},
    [PROGRAM_FAULT] = {.name = "fault", .tracepoint = "signal_deliver"},
    [PROGRAM_CRASH] = {.name = "signal_raised", .tracepoint = "signal_generate"},
    [PROGRAM_FOLLOW_CALLS] = {.name = "follow_calls"},
    [PROGRAM_SYSTEM_CALL] = {.name = "system_call", .tracepoint = "sys_enter"},
    [PROGRAM_SYSTEM_RETURN] = {.name = "system_return", .tracepoint = "sys_exit"},
    [PROGRAM_SIGNAL] = {.name = "signal_taken", .tracepoint = "signal_deliver"},
    [PROGRAM_TRACEPOINT] = {.name = "tracepoint"},
};

struct tracepoint_attributes {
    uint64_t name;
    uint32_t program_fd, padding;
    uint64_t cookie;
};

struct kernel {
    struct kernel_request request;
    uint32_t pid_namespace_inode;
    bool has_multi, has_emulation;
    const struct snag_bpf *first; /* it made the maps, and the later objects borrow them */
    GRecMutex lock;               /* of the next four */
    GPtrArray *objects;           /* struct snag_bpf */
    int fds[PROGRAM_IDS][2];
    int tracepoint_links[PROGRAM_IDS];
    bool lacks_late_holds;
    struct shared_state *state;
};

static G_GNUC_PRINTF(2, 0) int print_if_debugging(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && g_getenv("SNAG_DEBUG_BPF") ? vfprintf(stderr, format, arguments) : 0;
}

static struct bpf_map *find_map(const struct kernel *kernel, const char *name)
{
    return bpf_object__find_map_by_name(kernel->first->obj, name);
}

/* It takes away the helpers that read kernel memory, and the verifier then refuses them as unknown. */
static bool is_locked_down(void)
{
    g_autofree char *modes = NULL;
    return g_file_get_contents("/sys/kernel/security/lockdown", &modes, NULL, NULL) &&
           strstr(modes, "[confidentiality]");
}

static bool refuse_load(GError **error)
{
    int cause = errno;
    if (is_locked_down())
        return fail(error, STATUS_PERMISSION_DENIED,
                    "cannot load BPF programs: the kernel is locked down in the mode 'confidentiality', which forbids "
                    "them to read its memory; boot with lockdown=integrity");
    errno = cause;
    if (errno == EPERM)
        return fail(error, STATUS_PERMISSION_DENIED, "%s",
                    geteuid() ? "cannot load BPF programs: not root; run snag with sudo"
                              : "cannot load BPF programs: the kernel forbids it; in a container, run it privileged");
    if (errno == EMFILE || errno == ENOMEM)
        return fail_errno(error, "cannot load BPF programs");
    return fail(error, STATUS_UNAVAILABLE,
                "cannot load BPF programs: %s; snag needs Linux 6.1 or later with BTF (SNAG_DEBUG_BPF=1 shows more)",
                g_strerror(errno));
}

static bool share_maps(const struct kernel *kernel, struct snag_bpf *object)
{
    struct bpf_map *map;
    bpf_object__for_each_map (map, object->obj) {
        if (!bpf_map__is_internal(map) && bpf_map__reuse_fd(map, bpf_map__fd(find_map(kernel, bpf_map__name(map)))))
            return false;
    }
    return true;
}

static void size_maps(struct snag_bpf *object, const struct kernel_request *request)
{
    bpf_map__set_max_entries(object->maps.events, request->event_ring_size);
    if (request->has_groups)
        bpf_map__set_max_entries(object->maps.groups, 2 * MAX_GROUPS);
    if (request->has_histograms)
        bpf_map__set_max_entries(object->maps.histograms, MAX_HISTOGRAM_CELLS / (request->has_keys ? 1 : 4));
    if (request->has_heap)
        bpf_map__set_max_entries(object->maps.blocks, MAX_BLOCKS);
    if (request->has_trails) {
        bpf_map__set_max_entries(object->maps.trails, TRAIL_SLOTS * libbpf_num_possible_cpus());
        bpf_map__set_max_entries(object->maps.sent_objects, MAX_SENT_OBJECTS);
        bpf_map__set_max_entries(object->maps.python_states, MAX_SENT_OBJECTS / 4);
        bpf_map__set_max_entries(object->maps.recipes, MAX_LAYOUTS);
    }
    if (request->has_keys) {
        bpf_map__set_max_entries(object->maps.short_texts, MAX_GROUPS);
        bpf_map__set_max_entries(object->maps.long_texts, MAX_GROUPS);
        bpf_map__set_max_entries(object->maps.named_keys, MAX_GROUPS);
    }
}

/* `event` is that of a PROGRAM_TRACEPOINT which serves only one; otherwise 0. */
static bool load_object(struct kernel *kernel, unsigned wanted, bool for_multi, uint32_t event, GError **error)
{
    struct snag_bpf *object = snag_bpf__open();
    if (!object)
        return refuse_load(error);
    g_ptr_array_add(kernel->objects, object);
    kernel->first = kernel->objects->pdata[0];
    object->rodata->pid_namespace_inode = kernel->pid_namespace_inode;
    object->rodata->own_pid = getpid();
    object->rodata->wake_level = kernel->request.event_ring_size / WAKE_FRACTION;
    object->rodata->may_have_cgroups = kernel->request.may_have_cgroups;
    object->rodata->may_have_trails = kernel->request.has_trails;
    object->rodata->may_have_heap = kernel->request.has_heap;
    object->rodata->may_emulate = for_multi && kernel->has_emulation;
    object->rodata->reads_kernel_memory = wanted == 1U << PROGRAM_TRACEPOINT;
    object->rodata->tracepoint_event = event;
    size_maps(object, &kernel->request);

    struct bpf_program *chosen[PROGRAM_IDS];
    for (int id = 0; id < PROGRAM_IDS; id++) {
        chosen[id] = bpf_object__find_program_by_name(object->obj, catalogue[id].name);
        bpf_program__set_autoload(chosen[id], wanted >> id & 1);
        if (catalogue[id].is_uprobe && for_multi)
            bpf_program__set_expected_attach_type(chosen[id], (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE);
    }
    if ((kernel->objects->len > 1 && !share_maps(kernel, object)) || snag_bpf__load(object))
        return refuse_load(error);
    for (int id = 0; id < PROGRAM_IDS; id++) {
        if (wanted >> id & 1)
            kernel->fds[id][catalogue[id].is_uprobe && for_multi] = bpf_program__fd(chosen[id]);
    }
    return true;
}

struct kernel *kernel_load(const struct kernel_request *request, GError **error)
{
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) != 0) {
        error_set_errno(error, "cannot find snag's PID namespace in /proc");
        return NULL;
    }
    libbpf_set_print(print_if_debugging);
    auto_ptr(kernel) kernel = g_new0(struct kernel, 1);
    g_rec_mutex_init(&kernel->lock);
    kernel->request = *request;
    kernel->pid_namespace_inode = namespace.st_ino;
    kernel->has_multi = !g_getenv("SNAG_NO_UPROBE_MULTI") && uprobe_multi_works();
    kernel->has_emulation =
        kernel->has_multi && request->has_uprobes && !g_getenv("SNAG_NO_EMULATION") && uprobe_multi_can_emulate();
    kernel->objects = g_ptr_array_new_with_free_func((GDestroyNotify)snag_bpf__destroy);
    memset(kernel->fds, -1, sizeof(kernel->fds));
    memset(kernel->tracepoint_links, -1, sizeof(kernel->tracepoint_links));
    /* Uprobes that are perf events will need kernel_report_exits(). */
    unsigned preload = request->preload | !kernel->has_multi << PROGRAM_TASK_EXIT;
    if (!load_object(kernel, preload, kernel->has_multi, 0, error))
        return NULL;

    void *state =
        mmap(NULL, sizeof(struct shared_state), PROT_READ | PROT_WRITE, MAP_SHARED, kernel_map(kernel, "state"), 0);
    if (state == MAP_FAILED) {
        error_set_errno(error, "cannot map the state that is shared with BPF");
        return NULL;
    }
    kernel->state = state;
    arc4random_buf(kernel->state->groups.secret, sizeof kernel->state->groups.secret);
    kernel->state->holds.wait_deadline_ns = HOLD_WAIT_DEADLINE_NS;
    return g_steal_pointer(&kernel);
}

void kernel_destroy(struct kernel *kernel)
{
    kernel_detach_tracepoints(kernel);
    if (kernel->state)
        munmap(kernel->state, sizeof(*kernel->state));
    g_ptr_array_unref(kernel->objects);
    g_rec_mutex_clear(&kernel->lock);
    g_free(kernel);
}

bool kernel_has_multi(const struct kernel *kernel)
{
    return kernel->has_multi;
}

bool kernel_has_emulation(const struct kernel *kernel)
{
    return kernel->has_emulation;
}

/* Some kernels have all that it takes, and forbid it. So only the verifier can tell. */
bool kernel_has_late_holds(struct kernel *kernel)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    if (!kernel->lacks_late_holds)
        kernel->lacks_late_holds = kernel_program(kernel, PROGRAM_BREAKPOINT, false, NULL) < 0;
    return !kernel->lacks_late_holds;
}

int kernel_program(struct kernel *kernel, enum program_id program, bool for_multi, GError **error)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    if (kernel->fds[program][for_multi] < 0)
        load_object(kernel, 1U << program, for_multi, 0, error);
    return kernel->fds[program][for_multi];
}

bool kernel_attach_tracepoint(struct kernel *kernel, enum program_id program, GError **error)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    int *link = &kernel->tracepoint_links[program];
    if (*link >= 0)
        return true;
    int fd = kernel_program(kernel, program, false, error);
    if (fd < 0)
        return false;
    *link = bpf_raw_tracepoint_open(catalogue[program].tracepoint, fd);
    return *link >= 0 || fail_errno(error, "cannot attach to the tracepoint %s", catalogue[program].tracepoint);
}

void kernel_detach_tracepoint(struct kernel *kernel, enum program_id program)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    fd_clear(&kernel->tracepoint_links[program]);
}

/* A kernel that knows nothing of the cookie refuses it before it looks at the program. */
static bool have_tracepoints_cookies(void)
{
    struct tracepoint_attributes attributes = {.program_fd = UINT32_MAX, .cookie = 1};
    return syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attributes, sizeof attributes) < 0 && errno == EBADF;
}

/* Before Linux 6.10, each needs a program of its own. */
int kernel_link_tracepoint(struct kernel *kernel, const char *name, uint32_t event, GError **error)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    bool has_cookies = have_tracepoints_cookies();
    if ((!has_cookies || kernel->fds[PROGRAM_TRACEPOINT][0] < 0) &&
        !load_object(kernel, 1U << PROGRAM_TRACEPOINT, false, has_cookies ? 0 : event, error))
        return -1;
    struct tracepoint_attributes attributes = {(uintptr_t)name, kernel->fds[PROGRAM_TRACEPOINT][0], 0,
                                               has_cookies ? event : 0};
    int link = (int)syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attributes, sizeof attributes);
    if (link < 0)
        error_set_errno(error, "cannot attach to the tracepoint %s", name);
    return link;
}

uint64_t kernel_missed_events(struct kernel *kernel)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    uint64_t missed = 0;
    for (enum program_id id = PROGRAM_SYSTEM_CALL; id <= PROGRAM_TRACEPOINT; id++) {
        struct bpf_prog_info about = {0};
        uint32_t size = sizeof about;
        if (kernel->fds[id][0] >= 0 && bpf_obj_get_info_by_fd(kernel->fds[id][0], &about, &size) == 0)
            missed += about.recursion_misses;
    }
    return missed;
}

void kernel_detach_tracepoints(struct kernel *kernel)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&kernel->lock);
    for (int id = 0; id < PROGRAM_IDS; id++)
        fd_clear(&kernel->tracepoint_links[id]);
}

bool kernel_report_exits(struct kernel *kernel, GError **error)
{
    kernel->state->reports_exits = true;
    return kernel_attach_tracepoint(kernel, PROGRAM_TASK_EXIT, error);
}

int kernel_map(const struct kernel *kernel, const char *name)
{
    return bpf_map__fd(find_map(kernel, name));
}

size_t kernel_map_capacity(const struct kernel *kernel, const char *name)
{
    return bpf_map__max_entries(find_map(kernel, name));
}

struct shared_state *kernel_state(const struct kernel *kernel)
{
    return kernel->state;
}
