/*
 * A stopped thread as a debugger shows it. A uprobe stops its thread only after the probed instruction, so such a
 * thread is "ahead": it is shown with the registers and the memory from before that instruction.
 */
#pragma once

#include "arch/instruction.h"
#include "attach/probes.h"
#include "expr/values.h"
#include "ptrace/tracer.h"
#include "runtime/modules.h"
#include "stacks/stacks.h"

/* The parts that stopping and stepping work with, all borrowed from the engine. */
struct debug_tools {
    struct probes *probes;
    struct installations *installations;
    struct stacks *stacks;
    struct tracer *tracer;
};

/* An address of the process, in the terms of the file that is mapped there, which is borrowed until a catch-up. */
struct code_place {
    struct binary *binary;
    uint64_t address, bias;
};

bool code_place_at(struct context *context, uint64_t address, struct code_place *place);

/* Decodes the file's own bytes, since those of the process have the probes in them. */
bool code_instruction_at(struct context *context, uint64_t address, struct instruction *instruction);

enum {
    STORE_MAX_SIZE = 256
};

struct thread_stop {
    struct memory memory; /* as shown */
    struct debug_tools tools;
    struct context *context; /* the registry's; a stop must go when its thread does */
    pid_t tid;
    struct thread_registers actual;
    struct registers shown;
    char *probed_function;     /* whose probe stopped it; else empty */
    const struct value *cause; /* what a watch or a signal's breakpoint has to show, in `arena` */
    size_t cause_count;
    struct arena arena;
    bool is_parked; /* it sleeps in the kernel, and is not seized: see suspender.h */
    bool is_ahead;
    struct instruction instruction; /* that it is ahead by */
    struct {
        uint64_t address;
        size_t size;
        bool is_saved; /* otherwise these bytes cannot be read */
        uint8_t bytes[STORE_MAX_SIZE];
    } overwritten;
    /* Unwound on first use. Each frame holds a reference to its module, which another thread may unload. */
    struct unwind_frame *frames;
    struct registers *frame_registers;
    size_t frame_count;
    enum unwind_end end;
};

/* `hit` is the record of the probe that stopped it, or NULL. */
struct thread_stop *thread_stop_create(const struct debug_tools *tools, const struct invocation *invocation,
                                       const struct record *hit, GError **error);
struct thread_stop *thread_stop_create_parked(const struct debug_tools *tools, const struct invocation *invocation,
                                              const struct thread_registers *registers);
void thread_stop_destroy(struct thread_stop *stop);

static inline uint64_t thread_stop_pc(const struct thread_stop *stop)
{
    return stop->shown.value[REGISTER_PC];
}

/* Fills in the frames, of which there is at least one. */
void thread_stop_unwind(struct thread_stop *stop);

/* Those frames with their names, and with inlined ones between them. It lasts as stacks.h says. */
const struct stack *thread_stop_stack(struct thread_stop *stop);

/* A managed frame has no variables that snag can show. */
#define INLINE_DEPTH_OF_MANAGED UINT_MAX

/* From a place in the named stack to the physical frame, and to how far out from its innermost function that is. */
bool thread_stop_locate(struct thread_stop *stop, uint32_t index, size_t *frame, unsigned *inline_depth,
                        GError **error);

/* Where a frame is: for an outer one, inside its call. */
bool thread_stop_place(struct thread_stop *stop, size_t frame, struct code_place *place);

/* Shows a thread that is ahead as it really is, one instruction on. */
void thread_stop_advance(struct thread_stop *stop);

/* Where the instruction at the pc goes, if it is a jump or a call through a register or memory. */
bool thread_stop_indirect_target(struct thread_stop *stop, const struct instruction *instruction, uint64_t *target);

/*
 * Makes the writes (struct value_write), whose registers are those of a frame. A thread that is ahead is first put
 * back on its instruction; where running that again could do harm, the writes that need it are refused.
 */
bool thread_stop_write(struct thread_stop *stop, size_t frame, const GArray *writes, GError **error);
