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
        inputs.reads_memory |=
            code == OP_LOAD || code == OP_MATCH || code == OP_TEXT || code == OP_ARGUMENT || code >= OP_COPY_SOME;
        inputs.reads_thread |= (code >= OP_THREAD_POINTER && code <= OP_COMM) || code == OP_COMM_TEXT;
    }
    return inputs;
}

static int stack_effect(uint32_t code)
{
    switch (code) {
    case OP_CONSTANT ... OP_PICK:
    case OP_GLOB:
    case OP_BINDING:
    case OP_TEXT_HASH:
    case OP_INTERN_TEXT:
        return 1;
    case OP_ADD ... OP_LESS_SIGNED:
    case OP_DROP:
    case OP_SAVE:
    case OP_KEEP:
    case OP_JUMP_IF_ZERO:
    case OP_COPY:
    case OP_COPY_STRING:
        return -1;
    default:
        return code == OP_TEXT || code == OP_COPY_SOME ? -2 : 0;
    }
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
    return code == OP_PID   ? source->pid
           : code == OP_TID ? source->tid
                            : (code != OP_COMM && code != OP_COMM_TEXT) || source->comm;
}

static void read_text(struct vm *vm, const struct vm_op *op, const struct memory *memory)
{
    uint64_t length = vm_pop(vm), address = vm_pop(vm), size = MIN(length, MIN(op->value, VM_TEXT_SIZE));
    bool ends_at_nul = op->operand == TEXT_ENDS_AT_NUL;
    char *bytes = (char *)vm->text.words;
    memset(vm->text.words, 0, sizeof vm->text.words);
    size_t got = size ? memory->read(memory, address, bytes, size + (ends_at_nul && size < length)) : 0;
    size_t found = ends_at_nul ? strnlen(bytes, got) : got;
    vm->text.length = MIN(found, size);
    vm->text.is_cut = size < length && (!ends_at_nul || found > size);
    if (found == got && got < size)
        vm_fail(vm, VM_BAD_READ);
}

static void run_host_op(struct vm *vm, const struct vm_op *op, const struct value_source *source)
{
    if (op->code == OP_BINDING)
        vm_push_binding(vm, source->bindings, op->operand, op->value);
    else if (op->code == OP_TEXT)
        read_text(vm, op, source->memory);
    else if (op->code == OP_TEXT_HASH)
        vm_push(vm, vm_text_hash(&vm->text, (const __u64[2]){0}));
    else
        vm_fail(vm, VM_UNAVAILABLE);
}

enum vm_failure program_run(struct program program, const struct value_source *source, uint64_t *result)
{
    struct vm vm;
    memset(&vm, 0, offsetof(struct vm, kept.slots));
    memset(&vm.text, 0, offsetof(struct vm_text, words[2]));
    vm.unknown_registers = ~source->registers->known;
    struct vm_thread thread = {
        .thread_pointer = source->registers->thread_pointer, .pid = source->pid, .tid = source->tid};
    memcpy(thread.registers, source->registers->value, sizeof(thread.registers));
    if (source->comm)
        g_strlcpy((char *)thread.comm, source->comm, sizeof(thread.comm));
    for (unsigned steps = 0; !vm.failure && vm.pc < program.length; steps++) {
        const struct vm_op *op = &program.ops[vm.pc];
        if (!knows(source, op->code) || steps == VM_MAX_STEPS)
            return VM_UNAVAILABLE;
        unsigned slot = op->operand % VM_KEPT_SLOTS;
        if (op->code == OP_KEPT && memory_read(source->memory, VM_KEPT_ADDRESS + slot * sizeof(uint64_t),
                                               &vm.kept.slots[slot], sizeof(uint64_t)))
            vm.kept.valid |= UINT64_C(1) << slot;
        slot = op->operand % VM_ARGUMENT_SLOTS;
        if (op->code == OP_ARGUMENT &&
            memory_read(source->memory, VM_ARGUMENT_ADDRESS(slot), &vm.arguments.slots[slot], sizeof(uint64_t)))
            vm.arguments.valid |= UINT64_C(1) << slot;
        enum vm_need need = vm_step(&vm, &thread, op);
        if (need == VM_NEEDS_HOST) {
            run_host_op(&vm, op, source);
        } else if (need == VM_NEEDS_LOAD) {
            uint64_t word = 0;
            size_t got = source->memory->read(source->memory, vm_top(&vm), &word, op->operand);
            vm_loaded(&vm, op, word, got);
        }
    }
    *result = vm_top(&vm);
    return vm.failure;
}
