#include <Zydis/Zydis.h>

#include "arch/instruction.h"

bool instruction_format(const uint8_t *bytes, size_t size, uint64_t address, char text[INSTRUCTION_TEXT_SIZE])
{
    ZydisDecoder decoder;
    ZydisFormatter formatter;
    ZydisDecodedInstruction raw;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, false);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &raw, operands)) &&
           ZYAN_SUCCESS(ZydisFormatterFormatInstruction(&formatter, &raw, operands, raw.operand_count_visible, text,
                                                        INSTRUCTION_TEXT_SIZE, address, NULL));
}
