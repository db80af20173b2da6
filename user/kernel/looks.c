#include "kernel/looks.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/cursor.h"

struct looks {
    GByteArray *bytes;
    GHashTable *by_tid; /* into the bytes */
    const uint64_t *handlers;
};

void looks_destroy(struct looks *looks)
{
    g_byte_array_unref(looks->bytes);
    g_hash_table_unref(looks->by_tid);
    g_free(looks);
}

static bool read_iterator(int program_fd, pid_t pid, pid_t tid, GByteArray *bytes)
{
    union bpf_iter_link_info chosen = {.task = {.tid = tid, .pid = tid ? 0 : pid}};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &chosen, .iter_info_len = sizeof chosen);
    auto_fd link = bpf_link_create(program_fd, 0, BPF_TRACE_ITER, &options);
    auto_fd iterator = link < 0 ? -1 : bpf_iter_create(link);
    if (iterator < 0)
        return false;
    uint8_t block[32 << 10];
    ssize_t size;
    while ((size = TEMP_FAILURE_RETRY(read(iterator, block, sizeof block))) > 0)
        g_byte_array_append(bytes, block, size);
    return size == 0;
}

static void index_looks(struct looks *looks)
{
    struct cursor rest = cursor_over(looks->bytes->data, looks->bytes->len);
    for (const struct thread_look *look; (look = cursor_take(&rest, sizeof *look));) {
        cursor_take(&rest, look->kernel_depth * sizeof(uint64_t));
        if (look->handler_count)
            looks->handlers = cursor_take(&rest, look->handler_count * sizeof(uint64_t));
        if (!rest.failed && look->state != 'Z')
            g_hash_table_insert(looks->by_tid, GUINT_TO_POINTER(look->tid), (void *)look);
    }
}

struct looks *looks_take(struct kernel *kernel, pid_t pid, pid_t tid, GError **error)
{
    int program_fd = kernel_program(kernel, PROGRAM_LOOK, false, error);
    if (program_fd < 0)
        return NULL;
    auto_ptr(looks) looks = g_new(struct looks, 1);
    *looks = (struct looks){g_byte_array_new(), g_hash_table_new(NULL, NULL), NULL};
    if (!read_iterator(program_fd, pid, tid, looks->bytes)) {
        error_set_errno(error, "cannot look at the threads of process %d", pid);
        return NULL;
    }
    index_looks(looks);
    return g_steal_pointer(&looks);
}

bool looks_note_system_calls(struct kernel *kernel, pid_t pid, GError **error)
{
    int program_fd = kernel_program(kernel, PROGRAM_FOLLOW_CALLS, false, error);
    if (program_fd < 0)
        return false;
    g_autoptr(GByteArray) nothing = g_byte_array_new();
    return read_iterator(program_fd, pid, 0, nothing) ||
           fail_errno(error, "cannot look at the threads of process %d", pid);
}

const struct thread_look *looks_find(const struct looks *looks, pid_t tid)
{
    return g_hash_table_lookup(looks->by_tid, GINT_TO_POINTER(tid));
}

const uint64_t *looks_handlers(const struct looks *looks)
{
    return looks->handlers;
}
