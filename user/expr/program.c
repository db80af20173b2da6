#include "expr/program.h"

#include <string.h>

#include "bpf/interpreter.h"

struct program_inputs program_inputs(struct program program)
{
    struct program_inputs inputs = {0};
    for (size_t i = 0; i < program.length; i++) {
        uint32_t code = program.ops[i].code;
        if (code == OP_REGISTER)
            inputs.registers |= REGISTER_BIT(program.ops[i].operand);
        inputs.reads_memory |= code == OP_LOAD || code == OP_MATCH || code == OP_COPY || code == OP_COPY_STRING;
    }
    return inputs;
}

static int stack_effect(uint32_t code)
{
    if (code <= OP_PICK)
        return 1;
    return code <= OP_NOT || code == OP_SWAP || code == OP_JUMP || code == OP_TRY || code == OP_FAIL ? 0 : -1;
}

bool program_fits(struct program program)
{
    if (program.length > VM_MAX_OPS)
        return false;
    g_autofree int *depth_at = g_new0(int, program.length + 1);
    for (size_t i = 0; i < program.length; i++) {
        const struct vm_op *op = &program.ops[i];
        int depth = depth_at[i] + stack_effect(op->code);
        if (depth > VM_STACK_DEPTH)
            return false;
        if (op->code == OP_JUMP || op->code == OP_JUMP_IF_ZERO)
            depth_at[i + 1 + op->operand] = depth;
        if (op->code != OP_JUMP)
            depth_at[i + 1] = MAX(depth_at[i + 1], depth);
    }
    return true;
}

static bool knows(const struct value_source *source, uint32_t code)
{
    if (code == OP_THREAD_POINTER)
        return source->registers->thread_pointer;
    return code == OP_PID ? source->pid : code == OP_TID ? source->tid : code != OP_COMM || source->comm;
}

enum vm_failure program_run(struct program program, const struct value_source *source, uint64_t *result)
{
    struct vm vm = {.unknown_registers = ~source->registers->known};
    struct vm_thread thread = {
        .thread_pointer = source->registers->thread_pointer, .pid = source->pid, .tid = source->tid};
    memcpy(thread.registers, source->registers->value, sizeof(thread.registers));
    if (source->comm)
        g_strlcpy((char *)thread.comm, source->comm, sizeof(thread.comm));
    while (!vm.failure && vm.pc < program.length) {
        const struct vm_op *op = &program.ops[vm.pc];
        if (!knows(source, op->code))
            return VM_UNAVAILABLE;
        if (vm_step(&vm, &thread, op) == VM_NEEDS_LOAD) {
            uint64_t word = 0;
            size_t got = source->memory->read(source->memory, vm_top(&vm), &word, op->operand);
            vm_loaded(&vm, op, word, got);
        }
    }
    *result = vm_top(&vm);
    return vm.failure;
}
