/* What every program shares: the maps, the constants set before loading, and the scratch memory. */
#pragma once

#include "bpf/shared.h"
#include "bpf/user_memory.h"

const volatile __u32 pid_namespace_inode;
const volatile __u32 own_pid;
const volatile __u32 wake_level;       /* bytes in the event ring at which the engine is woken */
const volatile __u32 tracepoint_event; /* of a program that serves one tracepoint; 0 where a cookie can tell */
const volatile bool may_have_cgroups, may_have_trails, may_have_heap, may_emulate;

struct fetched_record {
    struct record record;
    __u8 fetched[VM_FETCH_SIZE];
};

/* Which scratch memory a program uses. Two programs that can interrupt each other must not share one. */
enum scratch_home {
    HOME_CPU,        /* for programs that nothing interrupts */
    HOME_TASK,       /* for those on a thread's own way into the kernel, or out of it */
    HOME_TRACEPOINT, /* a second one for each CPU, since a tracepoint can fire amid another program */
};

/* Loops keep their progress here, not on the stack, where the verifier would follow every value of it. */
struct scratch {
    struct fetched_record event;
    /* Unused room after `fetched`, since the verifier cannot see that copies end before it. */
    __u8 overrun[sizeof(struct vm_copy) + VM_COPY_MAX + 8];
    __u64 kernel_frames[MAX_KERNEL_FRAMES];
    struct vm vm;
    struct open_call call;
    struct code_range program;
    __u64 word[2];
    __u64 cursor, limit, offset;
    struct {
        __u64 thread_began_ns, low, top;
    } last_stack;   /* a cache for own_stack_top(): the last thread's stack that was found in a mapping */
    __u64 entry_ns; /* when a system call began whose entry is reported late; or 0 */
    __u32 is_taken;
    __u32 reader; /* the kernel's id of the thread whose memory a program reads now; or 0 */
    __u16 kernel_depth;
    __u8 home;
    __u8 wants_stop; /* set where a program that cannot sleep is to stop the thread by other means */
};

enum {
    MAX_SITES_AT_ADDRESS = 16
};

/* For each site at one address, the rank of the thread's last hit. A rank of 0 marks a free entry. */
struct last_hit {
    __u64 pc;
    struct {
        __u32 site, rank;
    } seen[MAX_SITES_AT_ADDRESS];
};

/*
 * A file, at the address where it is now mapped, that snag has searched for all the probes of one generation. The
 * loader gate holds no thread for it again.
 */
struct settled_file {
    __u64 process_began_ns, exec_count, generation;
    __u64 address, inode, change_time;
    __u32 device, pid;
};

/* A large range that has been searched for copied traps. `exec_id` stands for one process between two execs. */
struct searched_range {
    __u64 exec_id, start, size, trap_generation;
};

#define MAP(name, kind, entries, key_type, value_type, flags) \
    struct {                                                  \
        __uint(type, BPF_MAP_TYPE_##kind);                    \
        __uint(max_entries, entries);                         \
        __uint(map_flags, flags);                             \
        __type(key, key_type);                                \
        __type(value, value_type);                            \
    } name SEC(".maps")

#define RING(name, bytes)                   \
    struct {                                \
        __uint(type, BPF_MAP_TYPE_RINGBUF); \
        __uint(max_entries, bytes);         \
    } name SEC(".maps")

MAP(state, ARRAY, 1, __u32, struct shared_state, BPF_F_MMAPABLE);
MAP(sites, ARRAY, MAX_SITES, __u32, struct site_entry, 0);
MAP(hot_hits, PERCPU_ARRAY, HOT_SITES, __u32, __u64, 0);
MAP(event_sites, ARRAY, MAX_EVENTS, __u32, struct event_sites, 0);
MAP(landings, LRU_HASH, MAX_KNOWN_LANDINGS, struct landing_key, __u32, 0);
MAP(code, ARRAY, MAX_CODE_OPS, __u32, struct vm_op, 0);
MAP(targets, HASH, MAX_TARGETS, __u32, __u32, BPF_F_NO_PREALLOC);
MAP(open_calls, HASH, MAX_OPEN_CALLS, struct call_key, struct open_call, BPF_F_NO_PREALLOC);
MAP(deferred_calls, HASH, MAX_OPEN_CALLS, struct call_key, struct fetched_record, BPF_F_NO_PREALLOC);
/* The engine sets the sizes of these six. */
MAP(blocks, HASH, 1, struct block_key, struct block, BPF_F_NO_PREALLOC);
MAP(groups, HASH, 1, struct group_key, struct keyed_group, BPF_F_NO_PREALLOC);
MAP(histograms, HASH, 1, struct histogram_key, __u64, BPF_F_NO_PREALLOC);
MAP(short_texts, HASH, 1, __u64, __u8[2 * sizeof(__u16) + SHORT_TEXT_SIZE], BPF_F_NO_PREALLOC);
MAP(long_texts, HASH, 1, __u64, struct stored_text, BPF_F_NO_PREALLOC);
MAP(named_keys, HASH, 1, __u64, __u32, BPF_F_NO_PREALLOC);
MAP(hot_totals, PERCPU_ARRAY, 2 * HOT_GROUPS, __u32, struct group_totals, 0);
MAP(hot_keys, ARRAY, 2 * HOT_GROUPS, __u32, struct group_key, 0);
MAP(bindings, HASH, MAX_LAYOUTS, struct layout_key, struct vm_bindings, BPF_F_NO_PREALLOC);
MAP(hardware_sites, HASH, MAX_HARDWARE_SITES, struct hardware_key, struct hardware_site, 0);
MAP(sleepers, HASH, MAX_TARGETS, __u32, __u32, 0);
MAP(pursued_threads, HASH, MAX_TARGETS, __u32, __u32, BPF_F_NO_PREALLOC);
MAP(gate_settings, HASH, MAX_TARGETS, __u32, struct gate_setting, BPF_F_NO_PREALLOC);
MAP(gate_passages, HASH, MAX_TARGETS, __u32, struct gate_passage, BPF_F_NO_PREALLOC);
MAP(settled_files, LRU_HASH, MAX_SETTLED_FILES, struct settled_file, __u32, 0);
/* From a trap's mark to the inode of the probed file, in whose own mappings that trap is no copy. */
MAP(trap_marks, HASH, MAX_TRAP_MARKS / 2, __u64, __u64, BPF_F_NO_PREALLOC);
MAP(searched_ranges, LRU_HASH, MAX_SEARCHED_RANGES, struct searched_range, __u32, 0);
MAP(cpu_scratch, PERCPU_ARRAY, 2, __u32, struct scratch, 0);
MAP(task_scratch, TASK_STORAGE, 0, int, struct scratch, BPF_F_NO_PREALLOC);
MAP(last_hits, TASK_STORAGE, 0, int, struct last_hit, BPF_F_NO_PREALLOC);
RING(events, CPU_PAGE_SIZE); /* the engine sets the size */
RING(control, 1 << 20);
RING(crashes, 16 << 10);
RING(gate_requests, 64 << 10);
RING(watchdog_requests, 128 << 10);
RING(mender_requests, 64 << 10);

INLINE struct shared_state *get_state(void)
{
    __u32 zero = 0;
    return bpf_map_lookup_elem(&state, &zero);
}

INLINE struct scratch *get_scratch(enum scratch_home home)
{
    __u32 index = home == HOME_TRACEPOINT;
    struct scratch *scratch = home == HOME_TASK ? bpf_task_storage_get(&task_scratch, bpf_get_current_task_btf(), 0,
                                                                       BPF_LOCAL_STORAGE_GET_F_CREATE)
                                                : bpf_map_lookup_elem(&cpu_scratch, &index);
    if (scratch)
        scratch->home = home;
    return scratch;
}

/* snag's own reads set off a target's watchpoints too. Between these two calls, such a hit is ignored. */
INLINE void begin_reading_target(struct scratch *scratch)
{
    scratch->reader = bpf_get_current_pid_tgid();
}

INLINE void end_reading_target(struct scratch *scratch)
{
    scratch->reader = 0;
}

INLINE void count_hit(__u32 index, struct site_entry *site)
{
    __u64 *of_cpu = bpf_map_lookup_elem(&hot_hits, &index);
    if (of_cpu)
        __sync_fetch_and_add(of_cpu, 1);
    else
        __sync_fetch_and_add(&site->hits, 1);
}

INLINE void count_trouble(enum counter counter)
{
    struct shared_state *shared = get_state();
    if (shared)
        __sync_fetch_and_add(&shared->counters[counter], 1);
}

/* A value that the verifier knows to be at most `most`, in the very register that is then used. */
INLINE __u64 at_most(__u64 value, __u64 most)
{
    barrier_var(value);
    if (value > most)
        value = most;
    barrier_var(value);
    return value;
}
