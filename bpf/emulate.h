/* Does a probed instruction in the kernel's place: see emulation.h. */
#pragma once

#include "bpf/arch/thread.h"
#include "bpf/emulation.h"

enum {
    MAX_LATER_CONSUMERS = 32
};

/*
 * Whoever else has a probe here must see the registers as they were, so only the last consumer of the uprobe may change
 * them. Later consumers that are filtered to other processes do not count.
 */
GLOBAL int is_last_consumer(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct uprobe_consumer *any = NULL;
    if (!bpf_core_field_exists(any->cons_node))
        return false;
    struct bpf_uprobe *own = BPF_CORE_READ((struct bpf_uprobe_multi_run_ctx *)task->bpf_ctx, uprobe);
    struct list_head links = {0};
    if (bpf_core_read(&links, sizeof links, &own->consumer.cons_node))
        return false;
    if (links.next == links.prev)
        return true;
    struct uprobe *uprobe = BPF_CORE_READ(own, uprobe);
    struct list_head *node = links.next, *head = (void *)uprobe + bpf_core_field_offset(uprobe->consumers);
    for (int i = 0; i < MAX_LATER_CONSUMERS && node != head; i++, node = BPF_CORE_READ(node, next)) {
        struct bpf_uprobe *other = (void *)node - bpf_core_field_offset(own->consumer.cons_node);
        struct signal_struct *process = BPF_CORE_READ(other, link, task, signal);
        if (BPF_CORE_READ(other, consumer.handler) != BPF_CORE_READ(own, consumer.handler) || !process ||
            process == task->signal)
            return false;
    }
    /* An earlier consumer, of another tool, may have sent the thread elsewhere. */
    return node == head && (user_registers()->ip - BPF_CORE_READ(own, offset)) % CPU_PAGE_SIZE == 0;
}

/* This is not inlined, so that its copy of the registers is not on BPF's stack during the probe's own calls. */
GLOBAL int compute_assigned(__u32 bits, __u64 *value)
{
    union emulation what = {bits};
    __u64 registers[REGISTER_COUNT + 1];
    copy_registers(registers, user_registers());
    registers[REGISTER_COUNT] = 0;
    if (value)
        *value = registers[at_most(what.base, REGISTER_COUNT)] +
                 (registers[at_most(what.index, REGISTER_COUNT)] << what.shift) + what.displacement;
    return 0;
}

INLINE void emulate(struct pt_regs *context)
{
    union emulation what = {bpf_get_attach_cookie(context) >> COOKIE_RANK_SHIFT};
    if (!may_emulate || what.kind == EMULATE_NOTHING || is_single_stepping(context) || !is_last_consumer())
        return;
    if (what.kind == EMULATE_RETURN) {
        emulate_return(context);
        return;
    }
    __u64 next = context->ip + what.length, value = 0;
    if (what.kind == EMULATE_ASSIGN)
        compute_assigned(what.bits, &value);
    if (what.kind == EMULATE_ASSIGN && what.to == REGISTER_PC)
        next = value;
    else if (what.kind == EMULATE_ASSIGN)
        set_register(context, what.to, what.is_narrow ? (__u32)value : value);
    jump_to(context, next);
}
