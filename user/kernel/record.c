#include "kernel/record.h"

#include <string.h>

#include "base/cursor.h"

struct memory_piece record_section(const struct record *record, enum record_section section)
{
    const struct stack_piece *stack = record->stack;
    struct memory_piece sections[] = {
        [SECTION_COPIES] = {.size = record->fetched_size},
        [SECTION_KERNEL_FRAMES] = {.size = record->kernel_depth * sizeof(uint64_t)},
        [SECTION_STACK] = {stack[PIECE_PRESENT].address, stack[PIECE_PRESENT].size, NULL},
        [SECTION_INTERRUPTED_STACK] = {stack[PIECE_INTERRUPTED].address, stack[PIECE_INTERRUPTED].size, NULL},
        [SECTION_OTHER_STACK] = {stack[PIECE_OTHER].address, stack[PIECE_OTHER].size, NULL},
        [SECTION_TRAIL] = {.size = record->trail_length * sizeof(struct trail_step)},
    };
    struct memory_piece found = sections[section];
    found.bytes = (const uint8_t *)(record + 1);
    for (unsigned earlier = 0; earlier < section; earlier++)
        found.bytes += sections[earlier].size;
    return found;
}

struct registers record_registers(const struct record *record)
{
    struct registers registers = {.known = REGISTERS_ALL, .thread_pointer = record->thread.thread_pointer};
    memcpy(registers.value, record->thread.registers, sizeof registers.value);
    return registers;
}

size_t record_copies(const struct record *record, struct memory_piece pieces[MAX_RECORD_COPIES])
{
    size_t count = 0;
    for (struct cursor copies = cursor_over(record + 1, record->fetched_size); copies.left && !copies.failed; count++) {
        pieces[count].address = cursor_u64(&copies);
        pieces[count].size = cursor_u64(&copies);
        pieces[count].bytes = cursor_take(&copies, (pieces[count].size + 7) & ~(size_t)7);
    }
    return count;
}
