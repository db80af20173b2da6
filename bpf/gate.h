/* The loader gate: a thread waits in the dynamic loader, but only for a file that snag has yet to look at. */
#pragma once

#include "bpf/hold.h"

enum {
    MAX_LINK_MAPS = 1 << 14,
    LOADER_DELETING = 2, /* RT_DELETE; 0 is RT_CONSISTENT */
};

/* What a loader shows to debuggers: struct r_debug and struct link_map of <link.h>. */
struct loader_list {
    __u32 version, padding;
    __u64 first, notifier;
    __u32 state, more_padding;
    __u64 base;
};

struct loader_entry {
    __u64 bias, name, dynamic, next;
};

/* This is kept in task storage. On the stack, it would make the verifier follow every turn of the walk. */
struct loader_walk {
    struct settled_file file;
    __u64 next_list, entry;
    __u32 states; /* of all lists */
    bool checks_files, settles, has_unsettled;
};

MAP(loader_walks, TASK_STORAGE, 0, int, struct loader_walk, BPF_F_NO_PREALLOC);

INLINE __u64 change_time_of(struct inode *inode)
{
    struct inode___6_1 *oldest = (void *)inode;
    struct inode___6_6 *older = (void *)inode;
    if (bpf_core_field_exists(oldest->i_ctime))
        return BPF_CORE_READ(oldest, i_ctime.tv_sec) << 32 | BPF_CORE_READ(oldest, i_ctime.tv_nsec);
    if (bpf_core_field_exists(older->__i_ctime))
        return BPF_CORE_READ(older, __i_ctime.tv_sec) << 32 | BPF_CORE_READ(older, __i_ctime.tv_nsec);
    return BPF_CORE_READ(inode, i_ctime_sec) << 32 | BPF_CORE_READ(inode, i_ctime_nsec);
}

static long identify_file(struct task_struct *task __attribute__((unused)), struct vm_area_struct *mapping,
                          struct loader_walk **walk)
{
    struct inode *inode = BPF_CORE_READ(mapping, vm_file, f_inode);
    struct settled_file *file = &(*walk)->file;
    file->inode = BPF_CORE_READ(inode, i_ino);
    file->device = BPF_CORE_READ(inode, i_sb, s_dev);
    file->change_time = change_time_of(inode);
    return 0;
}

GLOBAL int check_file(struct loader_walk *walk, __u64 dynamic_section)
{
    if (!walk)
        return 0;
    struct loader_walk *pointer = walk;
    long result = FIND_MAPPING(dynamic_section, identify_file, &pointer);
    if (result) {
        walk->has_unsettled |= result == -ERROR_BUSY;
        return 0;
    }
    walk->file.address = dynamic_section;
    struct settled_file file = walk->file; /* Linux 6.1 takes no key from behind a global function's pointer */
    if (bpf_map_lookup_elem(&settled_files, &file))
        return 0;
    walk->has_unsettled = true;
    __u32 nothing = 0;
    if (walk->settles)
        bpf_map_update_elem(&settled_files, &file, &nothing, BPF_ANY);
    return 0;
}

/* glibc has a list for each namespace of dlmopen(), and from version 2 on chains them. */
static long walk_one_step(__u32 turn __attribute__((unused)), struct loader_walk **pointer)
{
    struct loader_walk *walk = *pointer;
    if (walk->entry) {
        struct loader_entry entry;
        walk->has_unsettled |= bpf_probe_read_user(&entry, sizeof(entry), (const void *)walk->entry) != 0;
        check_file(walk, entry.dynamic);
        walk->entry = entry.next;
        return 0;
    }
    if (!walk->next_list)
        return 1;
    struct loader_list list;
    walk->has_unsettled |= bpf_probe_read_user(&list, sizeof(list), (const void *)walk->next_list) != 0;
    walk->states |= list.state;
    walk->entry = walk->checks_files ? list.first : 0;
    walk->next_list = list.version >= 2 ? peek_user(walk->next_list + sizeof(list)) : 0;
    return 0;
}

GLOBAL int walk_loader_lists(struct loader_walk *walk, __u64 first_list)
{
    if (!walk)
        return 0;
    struct loader_walk *pointer = walk;
    walk->next_list = first_list;
    walk->entry = walk->states = 0;
    walk->has_unsettled = !first_list;
    bpf_loop(MAX_LINK_MAPS, walk_one_step, &pointer, 0);
    return 0;
}

/* With breakpoints, or before a launched command has begun, the thread is stopped for as long as snag needs. */
INLINE bool wait_for_probes(struct shared_state *shared, struct ids ids)
{
    if (!shared->has_breakpoints && ids.pid != shared->holds.loading_pid)
        return ask_and_wait(shared, WAITED_FOR_ENGINE, &gate_requests,
                            &(struct request){.kind = REQUEST_PROBES, .pid = ids.pid, .tid = ids.tid});
    struct scratch *scratch = get_scratch(HOME_TASK);
    if (scratch)
        begin_record(&scratch->event.record, RECORD_HOLD, ids);
    return hold(scratch);
}

/* At PyEval_EvalCode(), which runs a module. */
INLINE void pass_python_gate(struct shared_state *shared, struct ids ids)
{
    const struct pt_regs *registers = user_registers();
    struct request request = {REQUEST_SCRIPT, ids.pid, ids.tid,
                              .range = {system_call_argument(registers, 0), system_call_argument(registers, 1), 0}};
    if (!ask_and_wait(shared, WAITED_FOR_ENGINE, &gate_requests, &request))
        count_trouble(COUNTER_PYTHON_UNHELD);
}

INLINE struct gate_passage *passage_of(__u32 pid)
{
    struct gate_passage *passage = bpf_map_lookup_elem(&gate_passages, &pid);
    if (passage)
        return passage;
    bpf_map_update_elem(&gate_passages, &pid, &(struct gate_passage){0}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&gate_passages, &pid);
}

static long read_flags(struct task_struct *task __attribute__((unused)), struct vm_area_struct *mapping, __u64 *flags)
{
    *flags = mapping->vm_flags;
    return 0;
}

GLOBAL int is_code(__u64 address)
{
    __u64 flags = 0;
    FIND_MAPPING(address, read_flags, &flags);
    return (flags & VM_EXEC) != 0;
}

/* The loader's lock is held, so no other library can have taken the place of one that has just gone. */
INLINE bool has_all_anchors(const struct gate_anchors *anchors)
{
    for (__u32 i = 0; i < MAX_GATE_ANCHORS && i < anchors->count; i++) {
        if (!is_code(anchors->addresses[i]))
            return false;
    }
    return anchors->count <= MAX_GATE_ANCHORS;
}

/* snag may have put a new anchor into a library of whose unloading it has yet to learn. */
INLINE void doubt_new_anchors(const struct gate_setting *setting, struct gate_passage *passage)
{
    if (passage->anchors_version != setting->anchors_version)
        passage->anchor_lost_ns = passage->unloaded_ns;
    passage->anchors_version = setting->anchors_version;
}

INLINE bool is_idle(const struct gate_setting *setting, const struct gate_passage *passage)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return setting->is_idle && setting->exec_count == task->self_exec_id &&
           passage->anchor_lost_ns < setting->scanned_ns;
}

INLINE void pass_loader_gate(struct shared_state *shared, struct ids ids)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct gate_setting *setting = bpf_map_lookup_elem(&gate_settings, &ids.pid);
    struct gate_passage *passage = setting ? passage_of(ids.pid) : NULL;
    struct loader_walk *walk = bpf_task_storage_get(&loader_walks, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!setting || !passage || !walk)
        return;
    doubt_new_anchors(setting, passage);
    __u64 list = setting->list_distance ? user_registers()->ip + setting->list_distance : 0;
    if (setting->list_is_indirect)
        list = peek_user(list);
    walk->checks_files = walk->settles = false;
    walk_loader_lists(walk, list);
    __u32 states = walk->states;
    bool unloads = passage->is_deleting || (states & LOADER_DELETING);
    passage->is_deleting = (states & LOADER_DELETING) != 0;
    if (unloads || !list) {
        passage->unloaded_ns = bpf_ktime_get_ns();
        if (!has_all_anchors(&setting->anchors))
            passage->anchor_lost_ns = passage->unloaded_ns;
    }
    if (unloads)
        return;

    walk->file = (struct settled_file){.process_began_ns = task->group_leader->start_time,
                                       .exec_count = task->self_exec_id,
                                       .generation = setting->generation,
                                       .pid = ids.pid};
    walk->checks_files = !is_idle(setting, passage);
    walk_loader_lists(walk, list);
    if ((walk->has_unsettled || ids.pid == shared->holds.loading_pid) && wait_for_probes(shared, ids)) {
        walk->settles = true;
        walk_loader_lists(walk, list);
        /*
         * A stop ends the wait before the probes are attached. The files count as settled all the same, since the
         * thread stays stopped until they are.
         */
        return;
    }
    if (!states)
        passage->unheld_ns = bpf_ktime_get_ns();
}
