/* Finds a runtime's descriptors, jitdump and perf map, and decides when to read each. */
#include "runtime/jit_process.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "jit/descriptor.h"
#include "jit/files.h"
#include "jit/growth.h"
#include "runtime/jit.h"
#include "symbols/symbol_table.h"

#define FILE_TIME_SLACK_NS (50 * NS_PER_MS) /* the times of files and of processes count in ticks */
/* The JVM takes several polls to write its map, which counts as whole once it has rested for this long. */
#define PERF_MAP_REST_NS (2 * NS_PER_SECOND)

/* A list rests this many times as long as it took to scan. */
enum {
    REST_FACTOR = 10
};

/* Where a binary has each interface; 0 where it does not. */
struct offer {
    uint64_t descriptor[JIT_INTERFACE_COUNT], notifier[JIT_INTERFACE_COUNT];
    bool has_any;
};

static void on_trouble(void *user, const char *what)
{
    tally_trouble(((struct jit_process *)user)->watch->setup.tallies, what, 1);
}

static void on_added(void *user, struct jit_object *object, uint64_t time_ns)
{
    struct jit_process *process = user;
    if (!jit_space_add(process->space, object, time_ns))
        on_trouble(process, "JIT objects beyond the limit for one process");
    if (object->source == JIT_SOURCE_PERF_MAP)
        process->perf_map_grew_ns = clock_now_ns();
    else
        process->named_until_ns = MAX(process->named_until_ns, time_ns);
}

static void on_removed(void *user, struct jit_object *object, uint64_t time_ns)
{
    jit_space_remove(((struct jit_process *)user)->space, object, time_ns);
}

static void on_moved(void *user, uint64_t from, uint64_t to, uint64_t time_ns)
{
    jit_space_move(((struct jit_process *)user)->space, from, to, time_ns);
}

static uint64_t last_within(void *user, uint64_t size)
{
    return growth_last_within(((struct jit_process *)user)->perf_map_growth, size);
}

static void source_destroy(void *pointer)
{
    struct descriptor_source *source = pointer;
    if (source->has_blind_spot && source->process->had_unnamed_code)
        on_trouble(source->process, "JIT runtimes that ended before snag could watch them, so their code lacks names");
    jit_notifiers_detach(source->process->watch->notifiers, source);
    jit_reader_destroy(source->reader);
    module_unref(source->module);
    g_free(source);
}

/* A process can give up its privileges at any time. What was last known stands once it is gone. */
static void read_identity(struct jit_process *process)
{
    struct proc_status status;
    if (!proc_read_status(process->context->pid, &status, NULL))
        return;
    process->inner_pid = status.inner_pid;
    process->owner = status.uid;
    if (tracked_of(process->context)->scanned_ns >= process->context->start_ns) {
        struct timespec now;
        clock_gettime(CLOCK_BOOTTIME, &now);
        uint64_t age_ns = now.tv_sec * NS_PER_SECOND + now.tv_nsec - status.started_ns;
        process->began_ns = clock_now_ns() - MIN(age_ns, clock_now_ns());
    }
}

void jit_sources_init(struct jit_process *process)
{
    process->listener = (struct jit_listener){on_added, on_removed, on_moved, on_trouble, process, last_within};
    process->descriptors = g_ptr_array_new_with_free_func(source_destroy);
    process->inner_pid = process->context->pid;
    process->began_ns = process->context->start_ns;
    read_identity(process);
}

void jit_sources_deinit(struct jit_process *process)
{
    g_ptr_array_unref(process->descriptors);
    g_clear_pointer(&process->jitdump, jit_reader_destroy);
    g_clear_pointer(&process->perf_map_growth, growth_unwatch);
    g_clear_pointer(&process->perf_map, jit_reader_destroy);
}

static const struct offer *offer_of(struct binary *binary)
{
    static const char key;
    struct offer *offer = binary_attachment(binary, &key);
    if (offer)
        return offer;
    offer = g_new0(struct offer, 1);
    binary_attach(binary, &key, offer, g_free);
    for (size_t i = 0; i < JIT_INTERFACE_COUNT; i++) {
        struct symbol symbol;
        if (!binary_find_symbol(binary, JIT_INTERFACES[i].descriptor, &symbol))
            continue;
        offer->descriptor[i] = symbol.address;
        offer->has_any = true;
        if (JIT_INTERFACES[i].notifier && binary_find_symbol(binary, JIT_INTERFACES[i].notifier, &symbol))
            offer->notifier[i] = symbol.address;
    }
    return offer;
}

static bool holds_generated_code(const struct module *module)
{
    return module->kind == MODULE_ANONYMOUS && !g_str_equal(module->path, "[vsyscall]");
}

bool jit_is_offered_by(const struct module *module)
{
    return module->kind == MODULE_FILE && module->backing && offer_of(module->backing)->has_any;
}

bool jit_sources_may_be_in(const struct module *module)
{
    return holds_generated_code(module) || jit_is_offered_by(module) || jit_dump_pid_of_path(module->path);
}

static void add_descriptors(struct jit_process *process, struct module *module)
{
    const struct offer *offer = offer_of(module->backing);
    for (size_t i = 0; i < JIT_INTERFACE_COUNT; i++) {
        if (!offer->descriptor[i])
            continue;
        struct descriptor_source *source = g_new(struct descriptor_source, 1);
        *source = (struct descriptor_source){
            .process = process,
            .module = module_ref(module),
            .address = offer->descriptor[i] + module->bias,
            .notifier_address = offer->notifier[i],
            .interface = &JIT_INTERFACES[i],
            .needs_scan = true,
            .has_blind_spot = offer->notifier[i],
        };
        source->reader = jit_descriptor_create(&process->memory.memory, source->address,
                                               source->interface->holds_bytecode, &process->listener);
        g_ptr_array_add(process->descriptors, source);
        jit_notifiers_attach(process->watch->notifiers, source);
    }
}

static void warn_of_refusal(const struct jit_process *process, const GError *error)
{
    log_warning("JIT code of %d is not named: %s", process->context->pid, error->message);
}

/* A child has its parent's jitdump mapped, in which the parent goes on writing. */
static void open_jitdump(struct jit_process *process, const struct proc_mapping *mapping)
{
    if (process->jitdump || jit_dump_pid_of_path(mapping->path) != process->inner_pid)
        return;
    g_autoptr(GError) error = NULL;
    int root_fd = tracked_of(process->context)->root_fd;
    auto_fd fd = proc_open_mapped_file(context_live_thread(process->context), root_fd, mapping, &error);
    read_identity(process);
    if (fd >= 0 && jit_file_check(fd, mapping->path, process->owner, &error))
        process->jitdump = jit_dump_create(g_steal_fd(&fd), clock_offset_of(process->context->pid), &process->listener);
    else
        warn_of_refusal(process, error);
}

void jit_sources_find(struct jit_process *process, struct module *module, const struct proc_mapping *mapping)
{
    if (jit_is_offered_by(module) && !(process->kind && process->kind->has_own_objects))
        add_descriptors(process, module);
    if (mapping && jit_dump_pid_of_path(mapping->path))
        open_jitdump(process, mapping);
    else if (holds_generated_code(module))
        process->looks_for_perf_map = true;
}

static bool is_older_than_program(const struct jit_process *process, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !status.st_size)
        return false;
    int64_t age_us =
        g_get_real_time() - status.st_mtim.tv_nsec / 1000 - CLAMP(status.st_mtime, 0, UINT32_MAX) * 1000000;
    return age_us > (int64_t)((clock_now_ns() - process->began_ns + FILE_TIME_SLACK_NS) / NS_PER_US);
}

static void open_perf_map(struct jit_process *process)
{
    g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", process->inner_pid);
    g_autoptr(GError) error = NULL;
    int root_fd = tracked_of(process->context)->root_fd;
    int fd = jit_file_open(root_fd, path, process->owner, &error);
    if (fd < 0 && (error->code == STATUS_NOT_FOUND || root_fd < 0))
        return;
    read_identity(process);
    if (fd < 0 && (fd = jit_file_open(root_fd, path, process->owner, NULL)) < 0) {
        warn_of_refusal(process, error);
        process->looks_for_perf_map = false;
        return;
    }
    bool is_stale = is_older_than_program(process, fd);
    if (is_stale)
        on_trouble(process, "perf maps older than their process, whose lines were skipped");
    process->perf_map = jit_perf_map_create(fd, is_stale, &process->listener);
    process->perf_map_fd = fd;
    g_clear_pointer(&process->perf_map_growth, growth_unwatch);
    process->perf_map_growth = growth_watch(fd);
}

static void poll_perf_map(struct jit_process *process, bool is_last)
{
    if (!process->perf_map && process->looks_for_perf_map)
        open_perf_map(process);
    if (!process->perf_map)
        return;
    struct stat status;
    bool is_deleted = fstat(process->perf_map_fd, &status) == 0 && !status.st_nlink;
    process->perf_map->poll(process->perf_map, clock_now_ns(), is_last);
    if (clock_now_ns() - process->perf_map_grew_ns >= PERF_MAP_REST_NS)
        process->named_until_ns = MAX(process->named_until_ns, process->perf_map_grew_ns);
    /* A runtime may go on writing to a file that a cleaner has deleted, so only a new one takes its place. */
    if (!is_deleted || !process->looks_for_perf_map)
        return;
    struct jit_reader *old = process->perf_map;
    open_perf_map(process);
    if (process->perf_map != old) {
        jit_reader_destroy(old);
        process->perf_map->poll(process->perf_map, clock_now_ns(), is_last);
    }
}

/* Code without a name may mean that a notifier was passed by, as when the compiler has inlined it. */
static bool is_due(const struct descriptor_source *source, bool is_last)
{
    uint64_t rested_ns = clock_now_ns() - source->scanned_ns;
    if (!source->notices || source->needs_scan)
        return is_last || rested_ns >= source->rest_ns;
    return source->process->has_unnamed_code && rested_ns >= MAX(source->rest_ns, NS_PER_SECOND);
}

static void scan(struct descriptor_source *source, bool is_last)
{
    /* What the notifier has said so far is older than what the scan will find. */
    jit_notifiers_drain(source->process->watch->notifiers);
    uint64_t start_ns = clock_now_ns();
    source->process->memory = process_memory_of(context_live_thread(source->process->context));
    source->reader->poll(source->reader, start_ns, is_last);
    source->needs_scan = !jit_descriptor_is_current(source->reader);
    source->has_blind_spot &= source->needs_scan || !source->notices;
    source->scanned_ns = clock_now_ns();
    source->rest_ns = (source->scanned_ns - start_ns) * REST_FACTOR;
}

void jit_sources_poll(struct jit_process *process, bool is_last)
{
    for (size_t i = process->descriptors->len; i-- > 0;) {
        struct descriptor_source *source = process->descriptors->pdata[i];
        if (!g_hash_table_contains(process->context->modules, source->module)) {
            jit_descriptor_clear(source->reader, clock_now_ns());
            g_ptr_array_remove_index(process->descriptors, i);
        } else if (is_due(source, is_last)) {
            scan(source, is_last);
        }
    }
    process->has_unnamed_code = false;
    if (process->jitdump)
        process->jitdump->poll(process->jitdump, clock_now_ns(), is_last);
    poll_perf_map(process, is_last);
}
