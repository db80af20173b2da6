#include "probe/code.h"

#include <dwarf.h>
#include <gelf.h>
#include <stdlib.h>
#include <string.h>

#include "symbols/relocations.h"
#include "symbols/symbol_table.h"

enum {
    MAX_FUNCTION_SIZE = 16 << 20,
    MAX_SEGMENTS = 64,
    WINDOW_SIZE = 8 << 10,
    WINDOW_BEHIND = 512,
};

struct code {
    GArray *segments;
    GHashTable *patches; /* addresses; NULL unless the binary has text relocations */
    struct span swept;   /* the last function asked about, which may hold thousands of inlined copies */
    bool *starts;        /* for each of its bytes */
    struct span window;
    uint8_t bytes[WINDOW_SIZE];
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

static void add_segments(struct binary *binary, GArray *segments)
{
    GElf_Phdr header;
    for (int i = 0; segments->len < MAX_SEGMENTS && gelf_getphdr(binary_elf(binary), i, &header); i++) {
        struct span segment = {header.p_vaddr, header.p_vaddr + header.p_filesz};
        uint8_t last;
        if (header.p_type == PT_LOAD && (header.p_flags & PF_X) && segment.start < segment.end &&
            binary_read(binary, segment.end - 1, &last, 1))
            g_array_append_val(segments, segment);
    }
}

static const struct span *segment_at(const struct code *code, uint64_t address)
{
    for (unsigned i = 0; i < code->segments->len; i++) {
        if (span_holds(g_array_index(code->segments, struct span, i), address))
            return &g_array_index(code->segments, struct span, i);
    }
    return NULL;
}

static bool note_patch(const struct relocation *relocation, void *user)
{
    struct code *code = user;
    if (segment_at(code, relocation->address))
        g_hash_table_add(code->patches, GSIZE_TO_POINTER(relocation->address));
    return true;
}

static void code_destroy(void *pointer)
{
    struct code *code = pointer;
    g_array_unref(code->segments);
    g_clear_pointer(&code->patches, g_hash_table_unref);
    g_free(code->starts);
    g_free(code);
}

static struct code *code_of(struct binary *binary)
{
    static const char key;
    struct code *code = binary_attachment(binary, &key);
    if (code)
        return code;
    code = g_new0(struct code, 1);
    code->segments = g_array_new(false, false, sizeof(struct span));
    add_segments(binary, code->segments);
    if (relocations_change_code(binary)) {
        code->patches = g_hash_table_new(NULL, NULL);
        relocations_walk(binary, note_patch, code);
    }
    binary_attach(binary, &key, code, code_destroy);
    return code;
}

const GArray *code_segments(struct binary *binary)
{
    return code_of(binary)->segments;
}

size_t code_read(struct binary *binary, uint64_t address, uint8_t *buffer, size_t size)
{
    struct code *code = code_of(binary);
    const struct span *segment = segment_at(code, address);
    if (!segment)
        return 0;
    size = MIN(size, segment->end - address);
    if (size > WINDOW_SIZE - WINDOW_BEHIND)
        return binary_read(binary, address, buffer, size);
    if (!span_holds(code->window, address) || size > code->window.end - address) {
        code->window.start = address - MIN(WINDOW_BEHIND, address - segment->start);
        code->window.end = code->window.start + binary_read(binary, code->window.start, code->bytes, WINDOW_SIZE);
    }
    if (!span_holds(code->window, address))
        return 0;
    size = MIN(size, code->window.end - address);
    memcpy(buffer, code->bytes + (address - code->window.start), size);
    return size;
}

bool code_decode(struct binary *binary, uint64_t address, struct instruction *out)
{
    uint8_t bytes[INSTRUCTION_MAX_LENGTH];
    if (!instruction_decode(bytes, code_read(binary, address, bytes, sizeof(bytes)), address, out))
        return false;
    GHashTable *patches = code_of(binary)->patches;
    for (unsigned i = 0; patches && i < out->length; i++) {
        if (g_hash_table_contains(patches, GSIZE_TO_POINTER(address + i))) {
            out->refusal = "an instruction that the loader changes";
            out->is_emulated = false;
        }
    }
    /* Another tool's uretprobe may be there, which looks for the return address only after snag would have taken it. */
    struct span function;
    if (out->refusal ||
        (out->flow == FLOW_RETURN && (!code_span_at(binary, address, &function) || function.start == address)))
        out->emulation.bits = 0;
    return true;
}

uint64_t code_slot_of_stub(struct binary *binary, uint64_t address)
{
    struct instruction first;
    if (!code_decode(binary, address, &first) ||
        (first.is_landing_pad && !code_decode(binary, address + first.length, &first)))
        return 0;
    return first.flow == FLOW_JUMP && first.operand.is_pc_relative ? first.operand.displacement : 0;
}

bool code_starts_instruction(struct binary *binary, struct span span, uint64_t address)
{
    struct code *code = code_of(binary);
    if (code->swept.start != span.start || code->swept.end != span.end) {
        g_free(code->starts);
        code->starts = g_new0(bool, span.end - span.start);
        code->swept = span;
        struct sweep sweep;
        struct instruction_outline outline;
        for (sweep_init(&sweep, binary, span); sweep_next(&sweep, &outline);)
            code->starts[outline.address - span.start] = true;
    }
    return span_holds(span, address) && code->starts[address - span.start];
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
        sweep->window_size = code_read(sweep->binary, sweep->next, sweep->window, wanted);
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
