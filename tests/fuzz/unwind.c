/* The input is registers, a stack, and then code: an ELF object if it is one, else bare instructions. */
#include "unwind/unwind.h"

#include "base/cursor.h"

#define CODE_START UINT64_C(0)
#define CODE_END UINT64_C(0x8000)
#define STACK_START UINT64_C(0x8000)

enum {
    STACK_WORDS = 64
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool find_code(void *user, uint64_t address, struct unwind_code *code)
{
    *code = *(const struct unwind_code *)user;
    return address < CODE_END;
}

/* Words are 16 bits in the input, so that half of all values are addresses of code, and the rest near the stack. */
static uint64_t next_word(struct cursor *input)
{
    uint64_t word = cursor_u16(input);
    return word < STACK_START ? word : STACK_START + word % (STACK_WORDS * sizeof word);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct unwind_frame frames[UNWIND_MAX_FRAMES];
    static struct registers all_registers[UNWIND_MAX_FRAMES];
    struct cursor input = cursor_over(data, size);
    uint8_t flags = cursor_u8(&input);
    struct unwind_code code = {.end = CODE_END, .is_generated = flags & 1, .is_uprobes_page = flags & 2};
    code.function_size = cursor_u8(&input);
    struct registers registers = {.known = REGISTERS_ALL};
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        registers.value[i] = next_word(&input);
    uint64_t stack[STACK_WORDS];
    for (unsigned i = 0; i < STACK_WORDS; i++)
        stack[i] = next_word(&input);
    if (input.failed)
        return 0;

    auto_ptr(binary) binary = code.binary = binary_from_memory(input.at, input.left, "input", NULL);
    struct memory_piece pieces[] = {{STACK_START, sizeof stack, (const uint8_t *)stack},
                                    {CODE_START, input.left, input.at}};
    struct memory_snapshot memory = memory_snapshot_of(pieces, G_N_ELEMENTS(pieces));
    struct unwind_request request = {.registers = &registers,
                                     .stack = &memory.memory,
                                     .text = flags & 4 ? NULL : &memory.memory,
                                     .find_code = find_code,
                                     .user = &code,
                                     .starts_at_return = flags & 8,
                                     .all_registers = flags & 16 ? all_registers : NULL};
    size_t count;
    enum unwind_end end = unwind(&request, frames, &count);
    g_assert(unwind_end_reason(end) && count >= 1 && count <= UNWIND_MAX_FRAMES);
    g_assert(frames[0].pc == registers.value[REGISTER_PC] && (binary || end != UNWIND_ROOT));
    return 0;
}
