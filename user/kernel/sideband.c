#include "kernel/sideband.h"

#include <glib-unix.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/cursor.h"
#include "base/page.h"

enum {
    RING_BYTES = 256 << 10,
    LARGEST_RECORD = PATH_MAX + 256,
};

struct cpu_ring {
    struct perf_event_mmap_page *page;
    unsigned watch;
};

struct sideband {
    int *ring_fds;
    struct cpu_ring *rings;
    struct perf_group *sources;
    GQueue changes; /* oldest first */
    GSourceFunc wake;
    void *user;
};

static const struct perf_event_attr silent_event = {
    .type = PERF_TYPE_SOFTWARE,
    .config = PERF_COUNT_SW_DUMMY,
    .sample_type = PERF_SAMPLE_TIME,
    .sample_id_all = true,
    .use_clockid = true,
    .clockid = CLOCK_MONOTONIC,
    .watermark = true,
    .wakeup_watermark = RING_BYTES / 4,
};

static gboolean on_filling(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct sideband *sideband = user;
    sideband->wake(sideband->user);
    return G_SOURCE_CONTINUE;
}

/* The ring belongs to a silent event on snag itself, so that it does not end with any target's thread. */
static bool open_ring(struct sideband *sideband, int cpu, GError **error)
{
    int fd = sideband->ring_fds[cpu] = perf_open(silent_event, 0, cpu);
    if (fd < 0)
        return errno == ENODEV || fail_errno(error, "cannot open a perf event for process changes");
    void *page = mmap(NULL, page_size() + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return fail_errno(error, "cannot map a perf ring for process changes");
    sideband->rings[cpu] = (struct cpu_ring){page, g_unix_fd_add(fd, G_IO_IN, on_filling, sideband)};
    return true;
}

bool sideband_open_rings(struct sideband *sideband, GError **error)
{
    for (int cpu = 0; cpu < perf_cpu_count(); cpu++) {
        if (sideband->ring_fds[cpu] < 0 && !open_ring(sideband, cpu, error))
            return false;
    }
    return true;
}

struct sideband *sideband_create(bool follow, GSourceFunc wake, void *user, GError **error)
{
    struct sideband *sideband = g_new(struct sideband, 1);
    *sideband = (struct sideband){.ring_fds = g_new(int, perf_cpu_count()),
                                  .rings = g_new0(struct cpu_ring, perf_cpu_count()),
                                  .wake = wake,
                                  .user = user};
    memset(sideband->ring_fds, -1, perf_cpu_count() * sizeof(int));
    struct perf_group_setup setup = {"process changes", silent_event, follow, -1, sideband->ring_fds, false};
    setup.attributes.task = setup.attributes.comm = setup.attributes.comm_exec = true;
    setup.attributes.mmap = setup.attributes.mmap2 = true;
    sideband->sources = perf_group_create(&setup);
    if (!sideband_open_rings(sideband, error))
        g_clear_pointer(&sideband, sideband_destroy);
    return sideband;
}

void sideband_destroy(struct sideband *sideband)
{
    perf_group_destroy(sideband->sources);
    for (int cpu = 0; cpu < perf_cpu_count(); cpu++) {
        if (sideband->rings[cpu].page) {
            g_source_remove(sideband->rings[cpu].watch);
            munmap(sideband->rings[cpu].page, page_size() + RING_BYTES);
        }
        fd_clear(&sideband->ring_fds[cpu]);
    }
    g_queue_clear_full(&sideband->changes, g_free);
    g_free(sideband->rings);
    g_free(sideband->ring_fds);
    g_free(sideband);
}

struct perf_group *sideband_sources(struct sideband *sideband)
{
    return sideband->sources;
}

static void parse_mapping(struct cursor *body, struct proc_mapping *mapping)
{
    mapping->start = cursor_u64(body);
    mapping->end = mapping->start + cursor_u64(body);
    mapping->offset = cursor_u64(body);
    uint32_t major = cursor_u32(body);
    mapping->device = makedev(major, cursor_u32(body));
    mapping->inode = cursor_u64(body);
    cursor_u64(body); /* the inode's generation */
    cursor_u32(body); /* the protection: only code is reported */
    mapping->is_executable = true;
    mapping->is_shared = cursor_u32(body) & MAP_SHARED;
}

/* Spells a path as proc_read_mappings() does. */
static void tidy_path(char *path)
{
    if (g_str_has_suffix(path, PROC_DELETED_SUFFIX))
        path[strlen(path) - strlen(PROC_DELETED_SUFFIX)] = '\0';
    if (!strcmp(path, "//anon"))
        *path = '\0';
}

static struct change *parse_change(const struct perf_event_header *header, struct cursor record)
{
    struct cursor body = cursor_slice(&record, record.left - sizeof(uint64_t));
    struct change change = {.time_ns = cursor_u64(&record)};
    const char *name = "";
    change.pid = cursor_u32(&body);
    if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT) {
        change.kind = header->type == PERF_RECORD_FORK ? CHANGE_FORK : CHANGE_EXIT;
        change.parent_pid = cursor_u32(&body);
        change.tid = cursor_u32(&body);
        change.parent_tid = cursor_u32(&body);
    } else if (header->type == PERF_RECORD_COMM) {
        change.kind = header->misc & PERF_RECORD_MISC_COMM_EXEC ? CHANGE_EXEC : CHANGE_RENAME;
        change.tid = cursor_u32(&body);
        name = cursor_string(&body);
    } else if (header->type == PERF_RECORD_MMAP2) {
        change.kind = CHANGE_MAPPING;
        change.tid = cursor_u32(&body);
        parse_mapping(&body, &change.mapping);
        name = cursor_string(&body);
    }
    /* A process outside snag's PID namespace has the id 0. */
    if (!name || body.failed || change.pid <= 0 || change.tid <= 0)
        return NULL;
    struct change *copy = g_malloc(sizeof(change) + strlen(name) + 1);
    *copy = change;
    copy->mapping.path = memcpy(copy->name, name, strlen(name) + 1);
    if (change.kind == CHANGE_MAPPING)
        tidy_path(copy->name);
    return copy;
}

static void copy_out(const struct perf_event_mmap_page *page, uint64_t position, void *to, size_t size)
{
    const uint8_t *data = (const uint8_t *)page + page_size();
    size_t offset = position % RING_BYTES, before_wrap = MIN(size, RING_BYTES - offset);
    memcpy(to, data + offset, before_wrap);
    memcpy((uint8_t *)to + before_wrap, data, size - before_wrap);
}

static bool read_ring(struct sideband *sideband, struct perf_event_mmap_page *page, uint64_t *lost)
{
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    /* The kernel reports a loss only along with the next record, which may never come. */
    bool overflowed = head - page->data_tail > RING_BYTES - LARGEST_RECORD;
    struct perf_event_header header;
    for (uint64_t position = page->data_tail; position < head; position += header.size) {
        uint8_t bytes[LARGEST_RECORD];
        copy_out(page, position, &header, sizeof(header));
        size_t size = MIN(header.size - sizeof(header), sizeof(bytes));
        copy_out(page, position + sizeof(header), bytes, size);
        struct cursor record = cursor_over(bytes, size);
        if (header.type == PERF_RECORD_LOST) {
            cursor_u64(&record); /* the event's id */
            *lost += cursor_u64(&record);
            overflowed = true;
            continue;
        }
        struct change *change = parse_change(&header, record);
        if (change)
            g_queue_push_tail(&sideband->changes, change);
    }
    __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
    return overflowed;
}

static int compare_times(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    const struct change *first = a, *second = b;
    return (first->time_ns > second->time_ns) - (first->time_ns < second->time_ns);
}

bool sideband_read(struct sideband *sideband, uint64_t *lost)
{
    bool overflowed = false;
    for (int cpu = 0; cpu < perf_cpu_count(); cpu++) {
        if (sideband->rings[cpu].page)
            overflowed |= read_ring(sideband, sideband->rings[cpu].page, lost);
    }
    g_queue_sort(&sideband->changes, compare_times, NULL);
    return overflowed;
}

const struct change *sideband_peek(const struct sideband *sideband)
{
    return sideband->changes.head ? sideband->changes.head->data : NULL;
}

bool sideband_has_mappings_of(const struct sideband *sideband, pid_t pid)
{
    for (const GList *link = sideband->changes.head; link; link = link->next) {
        const struct change *change = link->data;
        bool is_birth = change->kind == CHANGE_FORK && change->pid != change->parent_pid;
        if (change->pid == pid && (is_birth || change->kind == CHANGE_EXEC || change->kind == CHANGE_MAPPING))
            return true;
    }
    return false;
}

struct change *sideband_take(struct sideband *sideband, uint64_t time_ns)
{
    const struct change *oldest = sideband_peek(sideband);
    return oldest && oldest->time_ns <= time_ns ? g_queue_pop_head(&sideband->changes) : NULL;
}
