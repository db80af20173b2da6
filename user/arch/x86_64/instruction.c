#include "arch/instruction.h"

#include <Zydis/Zydis.h>
#include <string.h>

enum {
    OPCODE_PUSH = 0x50,
    OPCODE_NOP = 0x90,
    OPCODE_MOVE_TO_SEGMENT = 0x8e,
    OPCODE_SHORT_BRANCH = 0x70,
    OPCODE_NEAR_BRANCH = 0x80,
    PREFIX_REX_B = 0x41,
    PREFIX_OPERAND_SIZE = 0x66,
    PREFIX_NO_TRACK = 0x3e,
};

static enum instruction_flow flow_of(const ZydisDecodedInstruction *raw)
{
    switch (raw->mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
        return FLOW_CALL;
    case ZYDIS_MNEMONIC_RET:
        return FLOW_RETURN;
    case ZYDIS_MNEMONIC_JMP:
        return FLOW_JUMP;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_INT:
        return FLOW_SYSTEM_CALL;
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
        return FLOW_TRAP;
    default:
        return raw->raw.imm[0].is_relative ? FLOW_BRANCH : FLOW_NEXT;
    }
}

static struct instruction_outline outline_of(const ZydisDecodedInstruction *raw, uint64_t address)
{
    bool is_direct = raw->raw.imm[0].is_relative;
    return (struct instruction_outline){
        .address = address,
        .target = is_direct ? address + raw->length + raw->raw.imm[0].value.u : 0,
        .flow = flow_of(raw),
        .length = raw->length,
        .is_direct = is_direct,
        .is_nop = raw->mnemonic == ZYDIS_MNEMONIC_NOP || raw->mnemonic == ZYDIS_MNEMONIC_ENDBR64,
    };
}

bool instruction_outline(const uint8_t *bytes, size_t size, uint64_t address, struct instruction_outline *out)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction raw;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, true);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &raw)))
        return false;
    *out = outline_of(&raw, address);
    return true;
}

static bool has_prefix(const ZydisDecodedInstruction *raw, uint8_t prefix)
{
    for (unsigned i = 0; i < raw->raw.prefix_count; i++) {
        if (raw->raw.prefixes[i].value == prefix)
            return true;
    }
    return false;
}

static bool has_opcode(const ZydisDecodedInstruction *raw, uint8_t opcode)
{
    return raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && raw->opcode == opcode;
}

static int8_t branch_test_of(const ZydisDecodedInstruction *raw)
{
    uint8_t first = raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT ? OPCODE_SHORT_BRANCH : OPCODE_NEAR_BRANCH;
    return raw->raw.imm[0].is_relative && (raw->opcode & 0xf0) == first ? (int8_t)(raw->opcode & 0xf) : -1;
}

static const char *refusal_by_mnemonic(const ZydisDecodedInstruction *raw)
{
    switch (raw->mnemonic) {
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
        return "a system call";
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
        return "a software interrupt";
    case ZYDIS_MNEMONIC_PUSHF:
    case ZYDIS_MNEMONIC_PUSHFQ:
    case ZYDIS_MNEMONIC_POPF:
    case ZYDIS_MNEMONIC_POPFQ:
        return "a push or pop of the flags";
    case ZYDIS_MNEMONIC_XBEGIN:
        return "the start of a transaction";
    case ZYDIS_MNEMONIC_CLI:
    case ZYDIS_MNEMONIC_STI:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
        return "a privileged instruction";
    default:
        return NULL;
    }
}

/* Why no uprobe may sit here: some supported kernel refuses the instruction, or accepts it and then runs it wrongly. */
static const char *refusal_of(const ZydisDecodedInstruction *raw, const uint8_t *bytes)
{
    static const uint8_t five_byte_nop[] = {0x0f, 0x1f, 0x44, 0x00, 0x00};
    const char *refusal = refusal_by_mnemonic(raw);
    if (refusal)
        return refusal;
    /* The kernel looks the opcodes of VEX and EVEX up in the one-byte table, and so takes vpcmpeqb for a je. */
    if (raw->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return "a VEX or EVEX instruction";
    if ((raw->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) || raw->meta.category == ZYDIS_CATEGORY_IO ||
        raw->meta.category == ZYDIS_CATEGORY_IOSTRINGOP)
        return "a privileged instruction";
    if (has_prefix(raw, INSTRUCTION_LOCK_PREFIX))
        return "a locked instruction";
    if (has_prefix(raw, 0x26) || has_prefix(raw, 0x2e) || has_prefix(raw, 0x36) || has_prefix(raw, 0x3e))
        return "an instruction with a segment prefix";
    if (has_opcode(raw, OPCODE_MOVE_TO_SEGMENT) || raw->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
        return "a change of segment";
    if (raw->raw.imm[0].is_relative && has_prefix(raw, PREFIX_OPERAND_SIZE))
        return "a branch with a size prefix";
    /* A single step ends after one round, so the probe would fire for each. */
    if (raw->attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE))
        return "a repeated string instruction";
    if (has_opcode(raw, OPCODE_NOP) && raw->mnemonic == ZYDIS_MNEMONIC_XCHG)
        return "an exchange that the kernel takes for a nop";
    /* The kernel may turn this nop into a call, whose return address would overwrite the red zone. */
    if (raw->length == sizeof(five_byte_nop) && memcmp(bytes, five_byte_nop, sizeof(five_byte_nop)) == 0)
        return "a nop that the kernel may turn into a call";
    return NULL;
}

static bool is_emulated(const ZydisDecodedInstruction *raw, const uint8_t *bytes)
{
    if (raw->raw.imm[0].is_relative)
        return flow_of(raw) != FLOW_BRANCH || branch_test_of(raw) >= 0;
    if (raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && (raw->opcode & 0xf8) == OPCODE_PUSH)
        return raw->length == 1 || (raw->length == 2 && bytes[0] == PREFIX_REX_B);
    return has_opcode(raw, OPCODE_NOP);
}

static uint8_t register_number(ZydisRegister name)
{
    static const uint8_t by_encoding[] = {
        REGISTER_RAX, REGISTER_RCX, REGISTER_RDX, REGISTER_RBX, REGISTER_RSP, REGISTER_RBP, REGISTER_RSI, REGISTER_RDI,
        REGISTER_R8,  REGISTER_R9,  REGISTER_R10, REGISTER_R11, REGISTER_R12, REGISTER_R13, REGISTER_R14, REGISTER_R15,
    };
    if (name == ZYDIS_REGISTER_RFLAGS || name == ZYDIS_REGISTER_EFLAGS || name == ZYDIS_REGISTER_FLAGS)
        return REGISTER_FLAGS;
    if (name == ZYDIS_REGISTER_RIP || name == ZYDIS_REGISTER_EIP)
        return REGISTER_PC;
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15)
        return NO_REGISTER;
    return by_encoding[whole - ZYDIS_REGISTER_RAX];
}

static void note_memory(struct instruction *out, const ZydisDecodedOperand *operand)
{
    struct instruction_operand place = {
        .displacement = operand->mem.disp.value,
        .base = register_number(operand->mem.base),
        .index = register_number(operand->mem.index),
        .scale = operand->mem.scale,
        .size = operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN ? 0 : operand->size / 8,
        .is_memory = true,
        .is_thread_local = operand->mem.segment == ZYDIS_REGISTER_FS || operand->mem.segment == ZYDIS_REGISTER_GS,
    };
    if (place.base == REGISTER_PC) {
        place.is_pc_relative = true;
        place.base = NO_REGISTER;
        place.displacement = (int64_t)(out->address + out->length + place.displacement);
    }
    bool is_indexed = operand->mem.index != ZYDIS_REGISTER_NONE;
    bool on_stack = place.base == REGISTER_SP && !is_indexed;
    bool is_static =
        place.base == NO_REGISTER && !is_indexed && (place.is_pc_relative || operand->mem.segment == ZYDIS_REGISTER_FS);
    if (operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN && !on_stack && !is_static)
        *(out->operand.is_memory ? &out->may_fault : &out->operand_may_fault) = true;
    if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
        *(on_stack ? &out->writes_stack : &out->writes_memory) = true;

    /* What a push, call or return does to the stack is no operand; what a pop reads is. */
    bool is_implied = operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && on_stack;
    if (!out->operand.is_memory && (!is_implied || (out->flow == FLOW_NEXT && !out->is_push))) {
        out->operand = place;
        out->reads_operand = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
        out->writes_operand = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    }
}

static void note_register(struct instruction *out, const ZydisDecodedOperand *operand)
{
    uint8_t number = register_number(operand->reg.value);
    if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) || number == REGISTER_PC)
        return;
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
    if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_ZMM)
        out->written_vectors |= 1U << ZydisRegisterGetId(whole);
    if (number == NO_REGISTER)
        out->writes_vector = true;
    else
        out->written_registers |= REGISTER_BIT(number);
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static void note_stack_pointer(struct instruction *out, const ZydisDecodedInstruction *raw,
                               const ZydisDecodedOperand *operands)
{
    ZydisMnemonic mnemonic = raw->mnemonic;
    bool is_destination = raw->operand_count_visible > 0 && is_register(&operands[0], ZYDIS_REGISTER_RSP);
    bool is_source = raw->operand_count_visible > 1 && is_register(&operands[1], ZYDIS_REGISTER_RSP);
    bool by_constant = is_destination && raw->operand_count_visible > 1 &&
                       operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operands[1].imm.value.s != INT32_MIN;
    out->copies_stack_pointer =
        is_source && mnemonic != ZYDIS_MNEMONIC_CMP && !is_register(&operands[0], ZYDIS_REGISTER_RBP);
    if (!(out->written_registers & REGISTER_BIT(REGISTER_SP)))
        return;

    if (out->is_push || out->flow == FLOW_CALL)
        out->stack_change = -raw->operand_width / 8;
    else if (out->flow == FLOW_RETURN)
        out->stack_change = CALL_FRAME_DISTANCE + (int32_t)raw->raw.imm[0].value.u;
    else if (mnemonic == ZYDIS_MNEMONIC_POP && !is_destination)
        out->stack_change = raw->operand_width / 8;
    else if (by_constant && (mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB))
        out->stack_change = (int32_t)(mnemonic == ZYDIS_MNEMONIC_ADD ? 1 : -1) * (int32_t)operands[1].imm.value.s;
    else
        out->loses_stack_pointer = true;

    bool is_move = mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_XCHG || mnemonic == ZYDIS_MNEMONIC_POP;
    out->switches_stack = out->loses_stack_pointer && is_move && !is_register(&operands[1], ZYDIS_REGISTER_RBP);
}

static void note_operands(struct instruction *out, const ZydisDecodedInstruction *raw,
                          const ZydisDecodedOperand *operands)
{
    for (unsigned i = 0; i < raw->operand_count; i++) {
        if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            note_memory(out, &operands[i]);
        else if (operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER)
            note_register(out, &operands[i]);
    }
    note_stack_pointer(out, raw, operands);
    if (raw->mnemonic == ZYDIS_MNEMONIC_VZEROALL)
        out->writes_vector = true;
    if (raw->mnemonic == ZYDIS_MNEMONIC_DIV || raw->mnemonic == ZYDIS_MNEMONIC_IDIV ||
        raw->meta.category == ZYDIS_CATEGORY_X87_ALU || (raw->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED))
        out->may_fault = true;

    out->fills_register = (raw->mnemonic == ZYDIS_MNEMONIC_MOV || raw->mnemonic == ZYDIS_MNEMONIC_LEA) &&
                          operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY && raw->operand_width == 64 &&
                          out->written_registers;
    if (out->operand.is_memory || out->is_direct)
        return;
    if (out->flow == FLOW_JUMP || out->flow == FLOW_CALL)
        out->operand.base = register_number(operands[0].reg.value);
    else if (raw->mnemonic == ZYDIS_MNEMONIC_MOV && operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        out->operand.displacement = operands[1].imm.value.s;
}

static bool is_whole_register(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->size >= 32 &&
           register_number(operand->reg.value) < REGISTER_PC;
}

/* Only what touches neither the flags nor any memory but a return address. */
static union emulation emulation_of(const struct instruction *instruction, const ZydisDecodedInstruction *raw,
                                    const ZydisDecodedOperand *operands)
{
    static const union emulation none;
    if (instruction->is_landing_pad)
        return (union emulation){.kind = EMULATE_SKIP, .length = raw->length};
    if (instruction->flow == FLOW_RETURN)
        return raw->operand_count_visible || raw->operand_width != 64 || has_prefix(raw, PREFIX_OPERAND_SIZE)
                   ? none
                   : (union emulation){.kind = EMULATE_RETURN};
    bool is_jump = raw->mnemonic == ZYDIS_MNEMONIC_JMP && !has_prefix(raw, PREFIX_OPERAND_SIZE);
    if ((!is_jump && raw->mnemonic != ZYDIS_MNEMONIC_MOV && raw->mnemonic != ZYDIS_MNEMONIC_LEA) ||
        !is_whole_register(&operands[0]) || (instruction->written_registers & REGISTER_BIT(REGISTER_SP)))
        return none;
    struct instruction_operand from = instruction->operand;
    if (!is_jump && is_whole_register(&operands[1]))
        from.base = register_number(operands[1].reg.value);
    else if (!is_jump && raw->mnemonic == ZYDIS_MNEMONIC_MOV && operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return none;
    if (from.is_pc_relative || raw->address_width != 64 || from.displacement != (int8_t)from.displacement)
        return none;
    return (union emulation){
        .kind = EMULATE_ASSIGN,
        .to = is_jump ? REGISTER_PC : register_number(operands[0].reg.value),
        .base = from.base,
        .index = from.index,
        .shift = from.scale ? __builtin_ctz(from.scale) : 0,
        .displacement = (int8_t)from.displacement,
        .is_narrow = operands[0].size == 32,
        .length = raw->length,
    };
}

bool instruction_decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *out)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction raw;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &raw, operands)))
        return false;

    struct instruction_outline outline = outline_of(&raw, address);
    bool pushes_flags = raw.mnemonic == ZYDIS_MNEMONIC_PUSHF || raw.mnemonic == ZYDIS_MNEMONIC_PUSHFQ;
    *out = (struct instruction){
        .address = address,
        .target = outline.target,
        .flow = outline.flow,
        .length = outline.length,
        .is_direct = outline.is_direct,
        .is_nop = outline.is_nop,
        .is_landing_pad = raw.mnemonic == ZYDIS_MNEMONIC_ENDBR64,
        .is_push = raw.mnemonic == ZYDIS_MNEMONIC_PUSH || pushes_flags,
        .is_table_jump = outline.flow == FLOW_JUMP && !outline.is_direct && has_prefix(&raw, PREFIX_NO_TRACK),
        .pushes_flags = pushes_flags,
        .refusal = refusal_of(&raw, bytes),
        .operand = {.base = NO_REGISTER, .index = NO_REGISTER},
        .branch_test = branch_test_of(&raw),
    };
    out->is_emulated = !out->refusal && is_emulated(&raw, bytes);
    if (!out->is_nop)
        note_operands(out, &raw, operands);
    if (!out->refusal)
        out->emulation = emulation_of(out, &raw, operands);
    return true;
}
