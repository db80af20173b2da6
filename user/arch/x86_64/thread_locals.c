#include "arch/thread_locals.h"

#include <Zydis/Zydis.h>

#include "symbols/relocations.h"
#include "symbols/symbol_table.h"

enum {
    WORD = 8,
    VECTOR_OFFSET = WORD, /* from the thread pointer, to the pointer to each module's block */
    MAX_ERRNO_CODE = 48,
};

/* A program's thread-local variables end at the thread pointer, but for the padding that their alignment needs. */
bool thread_locals_of_program(struct binary *binary, int64_t *offset)
{
    GElf_Phdr segment;
    if (!binary_is_program(binary) || !binary_program_header(binary, PT_TLS, &segment))
        return false;
    uint64_t padding = -(segment.p_memsz + segment.p_vaddr) & (MAX(segment.p_align, 1) - 1);
    *offset = -(int64_t)(segment.p_memsz + padding);
    return true;
}

static bool take_own_slot(const struct relocation *relocation, void *found)
{
    bool serves = relocation->is_own && (relocation->type == R_X86_64_TPOFF64 || relocation->type == R_X86_64_DTPMOD64);
    if (serves)
        *(struct relocation *)found = *relocation;
    return !serves || relocation->type != R_X86_64_TPOFF64;
}

/*
 * Replaces a block's number on the stack by its address, from the thread's vector of blocks. glibc's vector has pairs
 * of words, and its length before them; musl's has words, of which the first is the length.
 */
static void emit_block_by_vector(bool is_glibc, GArray *code)
{
    code_emit(code, OP_THREAD_POINTER, 0, VECTOR_OFFSET);
    code_emit(code, OP_LOAD, WORD, 0);
    code_emit(code, OP_PICK, 0, 0);
    code_offset(code, is_glibc ? -2 * WORD : 0);
    code_emit(code, OP_LOAD, WORD, 0);
    code_emit(code, OP_PICK, 2, 0);
    code_op(code, OP_LESS);
    code_fail_if(code);
    code_op(code, OP_SWAP);
    code_apply(code, OP_MULTIPLY, is_glibc ? 2 * WORD : WORD);
    code_op(code, OP_ADD);
    code_emit(code, OP_LOAD, WORD, 0);
    /* A thread has no block for a library that was opened later until it first uses that. */
    code_emit(code, OP_PICK, 0, 0);
    code_apply(code, OP_LESS_SIGNED, 1);
    code_fail_if(code);
}

/* The loader tells a library either a variable's distance from the thread pointer, or the number of its block. */
bool thread_locals_emit_start(struct binary *binary, uint64_t pc, GArray *code)
{
    int64_t offset;
    if (thread_locals_of_program(binary, &offset)) {
        code_emit(code, OP_THREAD_POINTER, 0, offset);
        return true;
    }
    struct relocation slot = {0};
    relocations_walk(binary, take_own_slot, &slot);
    if (!slot.address)
        return false;
    code_emit(code, OP_REGISTER, REGISTER_PC, slot.address - pc);
    code_emit(code, OP_LOAD, WORD, 0);
    if (slot.type == R_X86_64_DTPMOD64) {
        emit_block_by_vector(binary_needs_library(binary, "ld-linux-x86-64.so.2"), code);
        return true;
    }
    code_emit(code, OP_THREAD_POINTER, 0, -slot.value);
    code_op(code, OP_ADD);
    return true;
}

/* __errno_location() sums the thread pointer and a constant or a word of the GOT, and does nothing else. */
bool thread_locals_find_errno(struct binary *binary, struct errno_place *place)
{
    struct symbol function;
    uint8_t code[MAX_ERRNO_CODE];
    if (!binary_find_symbol(binary, "__errno_location", &function))
        return false;
    size_t size = binary_read(binary, function.address, code, sizeof code);
    ZydisDecoder decoder;
    ZydisDecodedInstruction one;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    *place = (struct errno_place){0};
    unsigned thread_pointers = 0;
    for (size_t at = 0; ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code + at, size - at, &one, operands));
         at += one.length) {
        const ZydisDecodedOperand *from = &operands[1];
        if (one.mnemonic == ZYDIS_MNEMONIC_RET)
            return thread_pointers == 1;
        if (one.mnemonic != ZYDIS_MNEMONIC_MOV && one.mnemonic != ZYDIS_MNEMONIC_ADD &&
            one.mnemonic != ZYDIS_MNEMONIC_LEA)
            continue;
        if (from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            place->offset += from->imm.value.s;
        else if (from->type == ZYDIS_OPERAND_TYPE_MEMORY && from->mem.segment == ZYDIS_REGISTER_FS)
            thread_pointers++;
        else if (from->type == ZYDIS_OPERAND_TYPE_MEMORY && from->mem.base == ZYDIS_REGISTER_RIP)
            place->slot = function.address + at + one.length + from->mem.disp.value;
        else if (one.mnemonic == ZYDIS_MNEMONIC_LEA)
            place->offset += from->mem.disp.value;
    }
    return false;
}
