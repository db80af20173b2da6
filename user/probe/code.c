#include "probe/code.h"

#include <dwarf.h>
#include <gelf.h>
#include <stdlib.h>

#include "symbols/symbol_table.h"

enum {
    MAX_FUNCTION_SIZE = 16 << 20
};

bool code_span_at(struct binary *binary, uint64_t address, struct span *span)
{
    const struct symbol *symbol = binary_function_at(binary, address);
    if (symbol && address - symbol->address < symbol->size)
        *span = (struct span){symbol->address, symbol->address + symbol->size};
    else if (!binary_unwind_range_at(binary, address, &span->start, &span->end))
        return false;
    return span_holds(*span, address) && span->end - span->start <= MAX_FUNCTION_SIZE;
}

GArray *code_segments(struct binary *binary)
{
    GArray *segments = g_array_new(false, false, sizeof(struct span));
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(binary_elf(binary), i, &header); i++) {
        struct span segment = {header.p_vaddr, header.p_vaddr + header.p_filesz};
        uint8_t last;
        if (header.p_type == PT_LOAD && (header.p_flags & PF_X) && segment.start < segment.end &&
            binary_read(binary, segment.end - 1, &last, 1))
            g_array_append_val(segments, segment);
    }
    return segments;
}

bool code_decode(struct binary *binary, uint64_t address, struct instruction *out)
{
    uint8_t bytes[INSTRUCTION_MAX_LENGTH];
    return instruction_decode(bytes, binary_read(binary, address, bytes, sizeof(bytes)), address, out);
}

bool code_starts_instruction(struct binary *binary, struct span span, uint64_t address)
{
    struct sweep sweep;
    struct instruction_outline outline;
    sweep_init(&sweep, binary, span);
    while (sweep.next < address) {
        if (!sweep_next(&sweep, &outline))
            return false;
    }
    return sweep.next == address;
}

bool code_frame_rule(struct binary *binary, uint64_t address, struct frame_rule *rule)
{
    Dwarf_Frame *row = binary_cfi_row(binary, address);
    Dwarf_Op *ops;
    size_t count;
    bool is_known = row && dwarf_frame_cfa(row, &ops, &count) == 0 && count > 0;
    if (is_known && count == 1 && ops->atom == DW_OP_bregx && ops->number < REGISTER_COUNT)
        *rule = (struct frame_rule){ops->number, (int64_t)ops->number2};
    else
        *rule = (struct frame_rule){NO_REGISTER, 0};
    free(row);
    return is_known;
}

bool code_has_frame(struct binary *binary, uint64_t address)
{
    struct frame_rule rule;
    return code_frame_rule(binary, address, &rule) &&
           (rule.base != REGISTER_SP || rule.distance != CALL_FRAME_DISTANCE);
}

void sweep_init(struct sweep *sweep, struct binary *binary, struct span span)
{
    sweep->binary = binary;
    sweep->next = sweep->window_start = span.start;
    sweep->end = span.end;
    sweep->window_size = 0;
}

static const uint8_t *sweep_bytes(struct sweep *sweep, size_t *size)
{
    uint64_t window_end = sweep->window_start + sweep->window_size;
    if (window_end - sweep->next < INSTRUCTION_MAX_LENGTH && window_end < sweep->end) {
        size_t wanted = MIN(sizeof(sweep->window), sweep->end - sweep->next);
        sweep->window_start = sweep->next;
        sweep->window_size = binary_read(sweep->binary, sweep->next, sweep->window, wanted);
    }
    size_t offset = sweep->next - sweep->window_start;
    *size = sweep->window_size - offset;
    return sweep->window + offset;
}

bool sweep_next(struct sweep *sweep, struct instruction_outline *out)
{
    size_t size;
    const uint8_t *bytes = sweep_bytes(sweep, &size);
    if (!instruction_outline(bytes, size, sweep->next, out))
        return false;
    sweep->next += out->length;
    return true;
}

bool sweep_next_decoded(struct sweep *sweep, struct instruction *out)
{
    size_t size;
    const uint8_t *bytes = sweep_bytes(sweep, &size);
    if (!instruction_decode(bytes, size, sweep->next, out))
        return false;
    sweep->next += out->length;
    return true;
}
