#include "engine/programs.h"

#include <bpf/bpf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "engine/uprobe_multi.h"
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
    [PROGRAM_PROBE] = {.name = "probe", .is_uprobe = true},
    [PROGRAM_GATE] = {.name = "gate", .is_uprobe = true},
    [PROGRAM_COPY_GUARD] = {.name = "copy_guard", .is_uprobe = true},
    [PROGRAM_LOOK] = {.name = "look"},
    [PROGRAM_INTERRUPT] = {.name = "interrupt"},
    [PROGRAM_BREAKPOINT] = {.name = "breakpoint"},
    [PROGRAM_TIMER] = {.name = "timer"},
    [PROGRAM_TASK_SWITCH] = {.name = "task_switch", .tracepoint = "sched_switch"},
    [PROGRAM_TASK_FORK] = {.name = "task_fork", .tracepoint = "sched_process_fork"},
    [PROGRAM_TASK_EXIT] = {.name = "task_exit", .tracepoint = "sched_process_exit"},
};

struct programs {
    struct programs_request request;
    uint32_t pid_namespace_inode;
    bool has_multi;
    const struct snag_bpf *first; /* it made the maps, and the later objects borrow them */
    GRecMutex lock;               /* of the next three */
    GPtrArray *objects;           /* struct snag_bpf */
    int fds[PROGRAM_IDS][2];
    int tracepoint_links[PROGRAM_IDS];
    struct shared_state *state;
};

static G_GNUC_PRINTF(2, 0) int print_if_debugging(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && g_getenv("SNAG_DEBUG_BPF") ? vfprintf(stderr, format, arguments) : 0;
}

static struct bpf_map *find_map(const struct programs *programs, const char *name)
{
    return bpf_object__find_map_by_name(programs->first->obj, name);
}

static bool refuse_load(GError **error)
{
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

static bool share_maps(const struct programs *programs, struct snag_bpf *object)
{
    struct bpf_map *map;
    bpf_object__for_each_map (map, object->obj) {
        if (!bpf_map__is_internal(map) && bpf_map__reuse_fd(map, bpf_map__fd(find_map(programs, bpf_map__name(map)))))
            return false;
    }
    return true;
}

static bool load_object(struct programs *programs, unsigned wanted, bool for_multi, GError **error)
{
    struct snag_bpf *object = snag_bpf__open();
    if (!object)
        return refuse_load(error);
    g_ptr_array_add(programs->objects, object);
    programs->first = programs->objects->pdata[0];
    object->rodata->pid_namespace_inode = programs->pid_namespace_inode;
    object->rodata->own_pid = getpid();
    object->rodata->wake_level = programs->request.event_ring_size / WAKE_FRACTION;
    object->rodata->may_have_cgroups = programs->request.may_have_cgroups;
    bpf_map__set_max_entries(object->maps.events, programs->request.event_ring_size);

    struct bpf_program *chosen[PROGRAM_IDS];
    for (int id = 0; id < PROGRAM_IDS; id++) {
        chosen[id] = bpf_object__find_program_by_name(object->obj, catalogue[id].name);
        bpf_program__set_autoload(chosen[id], wanted >> id & 1);
        if (catalogue[id].is_uprobe && for_multi)
            bpf_program__set_expected_attach_type(chosen[id], (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE);
    }
    if ((programs->objects->len > 1 && !share_maps(programs, object)) || snag_bpf__load(object))
        return refuse_load(error);
    for (int id = 0; id < PROGRAM_IDS; id++) {
        if (wanted >> id & 1)
            programs->fds[id][catalogue[id].is_uprobe && for_multi] = bpf_program__fd(chosen[id]);
    }
    return true;
}

struct programs *programs_load(const struct programs_request *request, GError **error)
{
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) != 0) {
        error_set_errno(error, "cannot find snag's PID namespace in /proc");
        return NULL;
    }
    libbpf_set_print(print_if_debugging);
    auto_ptr(programs) programs = g_new0(struct programs, 1);
    g_rec_mutex_init(&programs->lock);
    programs->request = *request;
    programs->pid_namespace_inode = namespace.st_ino;
    programs->has_multi = !g_getenv("SNAG_NO_UPROBE_MULTI") && uprobe_multi_works();
    programs->objects = g_ptr_array_new_with_free_func((GDestroyNotify)snag_bpf__destroy);
    memset(programs->fds, -1, sizeof(programs->fds));
    memset(programs->tracepoint_links, -1, sizeof(programs->tracepoint_links));
    /* Uprobes that are perf events will need programs_report_exits(). */
    unsigned preload = request->preload | !programs->has_multi << PROGRAM_TASK_EXIT;
    if (!load_object(programs, preload, programs->has_multi, error))
        return NULL;

    void *state = mmap(NULL, sizeof(struct shared_state), PROT_READ | PROT_WRITE, MAP_SHARED,
                       programs_map_fd(programs, "state"), 0);
    if (state == MAP_FAILED) {
        error_set_errno(error, "cannot map the state that is shared with BPF");
        return NULL;
    }
    programs->state = state;
    programs->state->holds.wait_deadline_ns = HOLD_WAIT_DEADLINE_NS;
    return g_steal_pointer(&programs);
}

void programs_destroy(struct programs *programs)
{
    programs_detach_tracepoints(programs);
    if (programs->state)
        munmap(programs->state, sizeof(*programs->state));
    g_ptr_array_unref(programs->objects);
    g_rec_mutex_clear(&programs->lock);
    g_free(programs);
}

bool programs_have_multi(const struct programs *programs)
{
    return programs->has_multi;
}

int programs_fd(struct programs *programs, enum program_id program, bool for_multi, GError **error)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&programs->lock);
    if (programs->fds[program][for_multi] < 0)
        load_object(programs, 1U << program, for_multi, error);
    return programs->fds[program][for_multi];
}

bool programs_attach_tracepoint(struct programs *programs, enum program_id program, GError **error)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&programs->lock);
    int *link = &programs->tracepoint_links[program];
    if (*link >= 0)
        return true;
    int fd = programs_fd(programs, program, false, error);
    if (fd < 0)
        return false;
    *link = bpf_raw_tracepoint_open(catalogue[program].tracepoint, fd);
    return *link >= 0 || fail_errno(error, "cannot attach to the tracepoint %s", catalogue[program].tracepoint);
}

void programs_detach_tracepoints(struct programs *programs)
{
    g_autoptr(GRecMutexLocker) locker G_GNUC_UNUSED = g_rec_mutex_locker_new(&programs->lock);
    for (int id = 0; id < PROGRAM_IDS; id++)
        fd_clear(&programs->tracepoint_links[id]);
}

bool programs_report_exits(struct programs *programs, GError **error)
{
    programs->state->reports_exits = true;
    return programs_attach_tracepoint(programs, PROGRAM_TASK_EXIT, error);
}

int programs_map_fd(const struct programs *programs, const char *name)
{
    return bpf_map__fd(find_map(programs, name));
}

size_t programs_map_capacity(const struct programs *programs, const char *name)
{
    return bpf_map__max_entries(find_map(programs, name));
}

struct shared_state *programs_state(const struct programs *programs)
{
    return programs->state;
}
