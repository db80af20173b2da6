#include "engine/thread_snapshot.h"

#include <string.h>

#include "base/clock.h"
#include "engine/tracer.h"
#include "proc/process_memory.h"

enum {
    FIRST_COPY_SIZE = 64 << 10,
    LARGEST_COPY_SIZE = 16 << 20,
    COPY_GROWTH = 16,
    MAX_COPIES = 3, /* the thread's own, and stacks that its frames lead to: under a signal's handler, say */
    MAX_ATTEMPTS = 6,
};
#define STOP_PATIENCE_NS NS_PER_SECOND

/* The memory to copy, and then what was copied. It notes what the unwinder could not find in it. */
struct stack_copy {
    struct memory memory;
    pid_t tid;
    struct registers registers;
    struct memory_piece pieces[MAX_COPIES];
    size_t capacities[MAX_COPIES];
    size_t count;
    uint64_t *missed;
};

static size_t read_copy(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    const struct stack_copy *copy = (const struct stack_copy *)memory;
    struct memory_snapshot pieces = memory_snapshot_of(copy->pieces, copy->count);
    size_t got = pieces.memory.read(&pieces.memory, address, buffer, size);
    if (got < size)
        *copy->missed = address + got;
    return got;
}

static void copy_while_frozen(void *user, const struct thread_registers *registers)
{
    struct stack_copy *copy = user;
    struct process_memory live = process_memory_of(copy->tid);
    memcpy(copy->registers.value, registers->general, sizeof copy->registers.value);
    copy->pieces[0].address = registers->general[REGISTER_SP] - STACK_RED_ZONE;
    for (size_t i = 0; i < copy->count; i++) {
        struct memory_piece *piece = &copy->pieces[i];
        piece->size = live.memory.read(&live.memory, piece->address, (void *)piece->bytes, copy->capacities[i]);
    }
}

/* Touches the room too, so that no page of it faults while the thread is frozen. */
static void make_room(struct stack_copy *copy, size_t index, size_t size)
{
    copy->pieces[index].bytes = memset(g_realloc((void *)copy->pieces[index].bytes, size), 1, size);
    copy->capacities[index] = size;
}

/* False if another copy could not hold the address either. */
static bool extend_to(struct stack_copy *copy, uint64_t missed)
{
    for (size_t i = 0; i < copy->count; i++) {
        const struct memory_piece *piece = &copy->pieces[i];
        size_t larger = MIN(copy->capacities[i] * COPY_GROWTH, LARGEST_COPY_SIZE);
        if (missed - piece->address < copy->capacities[i])
            return false;
        if (piece->size == copy->capacities[i] && missed - piece->address < LARGEST_COPY_SIZE) {
            make_room(copy, i, larger);
            return true;
        }
    }
    if (copy->count == MAX_COPIES || missed < CPU_PAGE_SIZE)
        return false;
    copy->pieces[copy->count].address = missed - missed % CPU_PAGE_SIZE;
    make_room(copy, copy->count++, FIRST_COPY_SIZE);
    return true;
}

bool thread_snapshot_take(struct engine *engine, const struct invocation *invocation, struct thread_snapshot *snapshot,
                          GError **error)
{
    uint64_t missed;
    struct stack_copy copy = {
        .memory.read = read_copy,
        .tid = invocation->tid,
        .registers.known = REGISTERS_ALL,
        .count = 1,
        .missed = &missed,
    };
    make_room(&copy, 0, FIRST_COPY_SIZE);
    struct freeze_request freeze = {.copy = copy_while_frozen, .user = &copy, .timeout_ns = STOP_PATIENCE_NS};
    g_autofree struct unwind_frame *frames = g_new(struct unwind_frame, UNWIND_MAX_FRAMES);
    size_t count = 0;
    *snapshot = (struct thread_snapshot){.invocation = invocation};
    bool was_frozen;
    for (unsigned attempt = 1;; attempt++) {
        was_frozen = tracer_freeze(engine_tracer(engine), invocation->context->pid, copy.tid, &freeze, error);
        if (!was_frozen)
            break;
        missed = 0;
        snapshot->frozen_ns += freeze.frozen_ns;
        snapshot->end = engine_unwind(engine, invocation->context, &copy.registers, &copy.memory, frames, NULL, &count);
        if (snapshot->end != UNWIND_UNREADABLE_STACK || attempt == MAX_ATTEMPTS || !extend_to(&copy, missed))
            break;
    }
    for (size_t i = 0; i < copy.count; i++)
        g_free((void *)copy.pieces[i].bytes);
    snapshot->frame_count = was_frozen ? count : 0;
    snapshot->frames = g_memdup2(frames, snapshot->frame_count * sizeof *frames);
    return was_frozen;
}
