/* The probe on a JIT's notifier. It is an object of its own, so that only a run that meets a JIT pays for its ring. */
#include "bpf/jit_notice.h"
#include "bpf/user_memory.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

enum {
    CHUNK_BYTES = 256,
    GDB_HEAD_BYTES = 24,
    GDB_ENTRY_BYTES = 32,
    WORD_BYTES = 8,
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, NOTICE_RING_BYTES);
} notices SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_NOTIFIERS);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u32);
    __type(value, __u64);
} descriptors SEC(".maps");

__u64 lost_notices;

struct copy {
    struct bpf_dynptr reservation;
    __u64 from, size;
    bool failed;
};

static long copy_chunk(__u32 index, struct copy *copy)
{
    __u64 done = (__u64)index * CHUNK_BYTES;
    void *to = bpf_dynptr_data(&copy->reservation, sizeof(struct notice_record) + done, CHUNK_BYTES);
    __u64 size = copy->size - done;
    barrier_var(size);
    if (size > CHUNK_BYTES)
        size = CHUNK_BYTES;
    barrier_var(size);
    if (to && read_user(to, size, copy->from + done, true))
        return 0;
    copy->failed = true;
    return 1;
}

/* Tries the longest layout and then the shorter ones, since a short one can end where its mapping does. */
static __always_inline bool read_either(void *to, __u32 size, __u32 short_size, __u64 address)
{
    return read_user(to, size, address, true) || read_user(to, size - WORD_BYTES, address, true) ||
           read_user(to, short_size, address, true);
}

static __always_inline bool send(struct notice_record *record)
{
    struct copy copy = {.from = record->entry[2], .size = record->entry[3]};
    if (record->action != NOTICE_REGISTER || copy.size > NOTICE_MAX_FILE_BYTES)
        copy.size = 0;
    __u32 chunks = (copy.size + CHUNK_BYTES - 1) / CHUNK_BYTES;
    if (bpf_ringbuf_reserve_dynptr(&notices, sizeof(*record) + chunks * CHUNK_BYTES, 0, &copy.reservation)) {
        bpf_ringbuf_discard_dynptr(&copy.reservation, BPF_RB_NO_WAKEUP);
        return false;
    }
    bpf_loop(chunks, copy_chunk, &copy, 0);
    record->file_size = copy.failed ? 0 : copy.size;
    bpf_dynptr_write(&copy.reservation, 0, record, sizeof(*record), 0);
    /* The engine looks at each tick, so only a ring that is filling up is worth a wake-up. */
    bool is_filling = bpf_ringbuf_query(&notices, BPF_RB_AVAIL_DATA) > NOTICE_RING_BYTES / 8;
    bpf_ringbuf_submit_dynptr(&copy.reservation, is_filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return true;
}

static __always_inline int notice(void *context)
{
    struct notice_record record = {.time_ns = bpf_ktime_get_ns(), .notifier = bpf_get_attach_cookie(context)};
    const __u64 *descriptor = bpf_map_lookup_elem(&descriptors, &record.notifier);
    if (!descriptor || !read_either(record.head, sizeof(record.head), GDB_HEAD_BYTES, *descriptor))
        return 0;
    record.action = record.head[0] >> 32;
    record.entry_address = record.head[1];
    if (record.action != NOTICE_REGISTER && record.action != NOTICE_UNREGISTER)
        return 0;
    if (!read_either(record.entry, sizeof(record.entry), GDB_ENTRY_BYTES, record.entry_address) || !send(&record))
        __sync_fetch_and_add(&lost_notices, 1);
    return 0;
}

/* A program is loaded for perf events or for uprobe_multi links, never for both. */
SEC("uprobe.s")
int notify(void *context)
{
    return notice(context);
}

SEC("uprobe.s")
int notify_multi(void *context)
{
    return notice(context);
}
