#include <criterion/criterion.h>
#include <sys/mman.h>

#include "arch/guard.h"
#include "bpf/interpreter.h"

enum {
    ADDRESS = 0x1000
};

static struct instruction decode(const char *hex)
{
    uint8_t bytes[INSTRUCTION_MAX_LENGTH];
    size_t size = 0;
    for (char *end; *hex; hex = end)
        bytes[size++] = strtoul(hex, &end, 16);
    struct instruction instruction;
    struct instruction_outline outline;
    cr_assert(instruction_decode(bytes, size, ADDRESS, &instruction) && instruction.length == size);
    cr_assert(instruction_outline(bytes, size, ADDRESS, &outline));
    cr_assert(outline.length == size && outline.flow == instruction.flow && outline.target == instruction.target &&
              outline.is_nop == instruction.is_nop);
    cr_assert_not(instruction_decode(bytes, size - 1, ADDRESS, &(struct instruction){0}));
    return instruction;
}

Test(instruction, gate)
{
    static const char *const refused[] = {
        "0f 05",
        "cd 80",
        "cc",
        "9c",
        "9d",
        "f4",
        "8e d0",
        "f0 ff 07",
        "3e ff e0",
        "2e 0f 1f 00",
        "c5 f9 74 c0",
        "62 f1 7d 48 ef c0",
        "66 66 48 e8 0 0 0 0",
        "f3 48 ab",
        "49 90",
        "0f 1f 44 00 00",
        "ec",
        "c7 f8 0 0 0 0",
    };
    static const char *const emulated[] = {"55", "41 57", "90", "eb 10", "e8 0 0 0 0", "74 02", "0f 8f 0 0 0 0"};
    static const char *const stepped[] = {
        "f3 0f 1e fa", "c3", "f3 c3", "ff d0", "6a 01", "e3 02", "48 55", "48 83 ec 08", "64 48 8b 04 25 28 0 0 0",
        "f3 0f 10 07"};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        cr_expect(decode(refused[i]).refusal && !decode(refused[i]).is_emulated, "%s", refused[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(emulated); i++)
        cr_expect(!decode(emulated[i]).refusal && decode(emulated[i]).is_emulated, "%s", emulated[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(stepped); i++)
        cr_expect(!decode(stepped[i]).refusal && !decode(stepped[i]).is_emulated, "%s", stepped[i]);
}

Test(instruction, flow)
{
    cr_expect(decode("e8 fb ff ff ff").flow == FLOW_CALL && decode("e8 fb ff ff ff").target == ADDRESS);
    cr_expect(decode("eb 10").flow == FLOW_JUMP && decode("eb 10").target == ADDRESS + 0x12);
    cr_expect(decode("7e fe").flow == FLOW_BRANCH && decode("c3").flow == FLOW_RETURN);
    cr_expect(decode("0f 05").flow == FLOW_SYSTEM_CALL && decode("0f 0b").flow == FLOW_TRAP);
    cr_expect(!decode("41 ff e3").is_direct && decode("41 ff e3").operand.base == REGISTER_R11);
    cr_expect_eq(decode("ff 25 10 0 0 0").operand.displacement, ADDRESS + 0x16);
    cr_expect(decode("9c").pushes_flags && decode("f3 0f 1e fa").is_landing_pad);
}

Test(instruction, effects)
{
    cr_expect_eq(decode("31 ff").written_registers, 1U << REGISTER_RDI | 1U << REGISTER_FLAGS);
    cr_expect_eq(decode("88 c4").written_registers, 1U << REGISTER_RAX);
    cr_expect(decode("48 83 ec 18").stack_change == -24 && decode("48 83 c4 80").stack_change == -128);
    cr_expect(decode("55").stack_change == -8 && decode("5d").stack_change == 8);
    cr_expect(decode("48 83 e4 f0").loses_stack_pointer && !decode("48 83 e4 f0").switches_stack);
    cr_expect(decode("4c 89 c4").switches_stack && !decode("48 89 ec").switches_stack);
    cr_expect(decode("48 89 7c 24 08").writes_stack && !decode("48 89 7c 24 08").writes_memory);
    cr_expect(decode("89 7d fc").writes_memory && decode("0f 57 c0").writes_vector);
    cr_expect(decode("48 8b 07").operand_may_fault && decode("48 f7 ff").may_fault);
    cr_expect(!decode("48 8d 07").operand_may_fault && !decode("0f 1f 00").operand_may_fault);
}

static bool holds(struct program program, const struct vm_thread *thread)
{
    struct vm vm = {0};
    while (!vm.failure && vm.pc < program.length)
        cr_assert_eq(vm_step(&vm, thread, &program.ops[vm.pc]), VM_NEEDS_NOTHING);
    return !vm.failure && vm_top(&vm);
}

Test(guard, agrees_with_the_processor_on_every_branch_and_flag)
{
    /* push %rdi; popf; mov $1, %eax; jCC 1f; xor %eax, %eax; 1: ret */
    static const uint8_t code[] = {0x57, 0x9d, 0xb8, 1, 0, 0, 0, 0x70, 2, 0x31, 0xc0, 0xc3};
    enum {
        BRANCH = 7,
        ARITHMETIC_FLAGS = 0x8c5
    };
    uint8_t *page = mmap(NULL, CPU_PAGE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(page != MAP_FAILED);
    auto_arena arena = {0};
    for (unsigned test = 0; test < 16; test++) {
        struct instruction branch;
        memcpy(page, code, sizeof(code));
        page[BRANCH] += test;
        cr_assert(instruction_decode(page + BRANCH, 2, ADDRESS, &branch));
        for (uint64_t flags = 0; flags <= ARITHMETIC_FLAGS; flags++) {
            if (flags & ~ARITHMETIC_FLAGS)
                continue;
            struct vm_thread thread = {.registers[REGISTER_FLAGS] = flags};
            bool taken = ((int (*)(uint64_t))page)(flags);
            cr_assert_eq(holds(guard_taken(&branch, true, &arena), &thread), taken);
            cr_assert_eq(holds(guard_taken(&branch, false, &arena), &thread), !taken);
        }
    }
}

Test(guard, an_indirect_jump_leaves_wherever_the_binary_is_loaded)
{
    const uint64_t bias = 0x7f0000000000;
    const struct span inside[] = {{0xf00, 0x1100}, {0x200, 0x210}};
    auto_arena arena = {0};
    struct instruction jump = decode("ff e0");
    struct program guard = guard_leaves(&jump, inside, 2, &arena);
    for (uint64_t target = 0; target < 0x1200; target++) {
        struct vm_thread thread = {.registers = {[REGISTER_PC] = bias + ADDRESS, [REGISTER_RAX] = bias + target}};
        cr_assert_eq(holds(guard, &thread), !span_holds(inside[0], target) && !span_holds(inside[1], target));
    }
}
