/*
 * A probed instruction that faults is run again when the signal's handler returns, and its probe fires again. That hit
 * has the very registers of the fault, and is no new call, so it is skipped.
 *
 * After a handler that left by longjmp, a new call could have the same registers. It then faults in the same way, which
 * shows the mistake: the skipped hit is counted after all, and no later one with those registers is skipped.
 */
#pragma once

#include "bpf/arch/thread.h"

struct last_fault {
    __u64 registers; /* their hash; 0 once the call has gone on */
    __u32 is_abandoned;
    __u32 passed_count;
    __u32 passed[MAX_SITES_AT_ADDRESS]; /* the sites that have taken a hit for its retry */
};

MAP(last_faults, TASK_STORAGE, 0, int, struct last_fault, BPF_F_NO_PREALLOC);

INLINE __u64 hash_of_registers(void)
{
    __u64 registers[REGISTER_COUNT], hash = 0;
    copy_registers(registers, user_registers());
#pragma unroll
    for (int i = 0; i <= REGISTER_PC; i++)
        hash = (hash ^ hash >> 32 ^ registers[i]) * 0x9e3779b97f4a7c15ULL;
    return hash | 1;
}

GLOBAL int is_retry(__u32 site)
{
    struct last_fault *fault = bpf_task_storage_get(&last_faults, bpf_get_current_task_btf(), 0, 0);
    if (!fault || !fault->registers || fault->is_abandoned || fault->registers != hash_of_registers())
        return false;
    for (__u32 i = 0; i < MAX_SITES_AT_ADDRESS && fault->passed[i] != site; i++) {
        if (i == fault->passed_count) {
            fault->passed[i] = site;
            fault->passed_count++;
            return true;
        }
    }
    fault->registers = 0;
    return false;
}

/*
 * Counts a hit that was wrongly skipped as a retry. It is too late for more than a plain count, so other probes lose
 * it.
 */
GLOBAL int make_up_for_hit(__u32 index)
{
    struct shared_state *shared = get_state();
    struct site_entry *site = bpf_map_lookup_elem(&sites, &index);
    if (!shared || !site || site->role != SITE_ENTRY)
        return 0;
    const struct probe_entry *probe = &shared->probes[site->probe % MAX_PROBES];
    if (probe->action == ACTION_COUNT && probe->every <= 1 && !site->guard.length && !site->condition.length)
        count_hit(index, site);
    else
        count_trouble(COUNTER_TAKEN_FOR_RETRIES);
    return 0;
}

INLINE void note_fault(void)
{
    struct last_fault *fault =
        bpf_task_storage_get(&last_faults, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!fault)
        return;
    __u64 registers = hash_of_registers();
    if (fault->registers != registers) {
        *fault = (struct last_fault){.registers = registers};
        return;
    }
    for (__u32 i = 0; i < MAX_SITES_AT_ADDRESS && !fault->is_abandoned && i < fault->passed_count; i++)
        make_up_for_hit(fault->passed[i]);
    fault->is_abandoned = true;
}
