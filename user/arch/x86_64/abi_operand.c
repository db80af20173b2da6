/* Operands in AT&T syntax, in which USDT notes say where their arguments are. */
#include <string.h>

#include "arch/abi.h"
#include "arch/thread_locals.h"
#include "symbols/symbol_table.h"

static const char *const register_names[][4] = {
    {"rax", "eax", "ax", "al"},      {"rdx", "edx", "dx", "dl"},      {"rcx", "ecx", "cx", "cl"},
    {"rbx", "ebx", "bx", "bl"},      {"rsi", "esi", "si", "sil"},     {"rdi", "edi", "di", "dil"},
    {"rbp", "ebp", "bp", "bpl"},     {"rsp", "esp", "sp", "spl"},     {"r8", "r8d", "r8w", "r8b"},
    {"r9", "r9d", "r9w", "r9b"},     {"r10", "r10d", "r10w", "r10b"}, {"r11", "r11d", "r11w", "r11b"},
    {"r12", "r12d", "r12w", "r12b"}, {"r13", "r13d", "r13w", "r13b"}, {"r14", "r14d", "r14w", "r14b"},
    {"r15", "r15d", "r15w", "r15b"},
};
static const char *const second_byte_names[] = {"ah", "dh", "ch", "bh"};

static bool emit_register(const char *text, GArray *code)
{
    if (*text++ != '%')
        return false;
    for (unsigned number = 0; number < G_N_ELEMENTS(register_names); number++) {
        bool is_second_byte = number < G_N_ELEMENTS(second_byte_names) && g_str_equal(text, second_byte_names[number]);
        for (size_t width = 0; width < G_N_ELEMENTS(*register_names); width++) {
            if (!is_second_byte && !g_str_equal(text, register_names[number][width]))
                continue;
            code_emit(code, OP_REGISTER, number, 0);
            if (is_second_byte)
                code_apply(code, OP_SHIFT_RIGHT, 8);
            return true;
        }
    }
    return false;
}

const struct location *abi_named_register(const char *name, struct arena *arena)
{
    name = g_str_equal(name, "sp") ? "rsp" : g_str_equal(name, "pc") ? "rip" : name;
    struct piece piece = piece_in_register(REGISTER_PC, 0, g_str_equal(name, "rip") ? sizeof(uint64_t) : 0, arena);
    for (unsigned number = 0; number < G_N_ELEMENTS(register_names); number++) {
        for (size_t width = 0; width < G_N_ELEMENTS(*register_names); width++) {
            if (g_str_equal(name, register_names[number][width]))
                piece = piece_in_register(number, 0, sizeof(uint64_t) >> width, arena);
        }
    }
    return piece.size ? location_new(&piece, 1, arena) : NULL;
}

/* Two static variables can share a name, and then the note does not say which it means. */
static bool find_only_symbol(struct binary *binary, const char *name, uint64_t *address)
{
    size_t count, matches = 0;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (g_str_equal(symbols[i].name, name)) {
            *address = symbols[i].address;
            matches++;
        }
    }
    return matches == 1;
}

/* A sum of numbers and at most one symbol: "-8", "table+16", "16+table". */
static bool emit_sum(struct binary *binary, const char *text, uint64_t pc, GArray *code)
{
    uint64_t sum = 0, symbol = 0;
    while (*text) {
        bool is_negative = *text == '-';
        text += *text == '-' || *text == '+';
        g_autofree char *term = g_strndup(text, strcspn(text, "+-"));
        char *end;
        uint64_t number = g_ascii_strtoull(term, &end, 0);
        if (!*term || (*end && (symbol || is_negative || !find_only_symbol(binary, term, &symbol))))
            return false;
        sum += is_negative ? -number : number;
        text += strlen(term);
    }
    if (symbol)
        code_emit(code, OP_REGISTER, REGISTER_PC, symbol + sum - pc);
    else
        code_emit(code, OP_CONSTANT, 0, sum);
    return true;
}

/* DISPLACEMENT(BASE,INDEX,SCALE), of which any part may be missing. */
static bool emit_address(struct binary *binary, const char *text, uint64_t pc, GArray *code)
{
    g_auto(GStrv) parts = g_strsplit_set(text, "(,)", 5);
    size_t count = g_strv_length(parts);
    if (!count || !emit_sum(binary, parts[0], pc, code))
        return false;
    if (count == 1)
        return true;
    if (count < 3 || *parts[count - 1])
        return false;
    if (g_str_equal(parts[1], "%rip"))
        return count == 3 && code_view(code).ops->code == OP_REGISTER;
    for (size_t i = 1; i < MIN(count - 1, 3); i++) {
        if (!*parts[i])
            continue;
        if (!emit_register(parts[i], code))
            return false;
        if (i == 2 && count == 5)
            code_apply(code, OP_MULTIPLY, g_ascii_strtoull(parts[3], NULL, 0));
        code_op(code, OP_ADD);
    }
    return true;
}

/* "x@tpoff", "4+x@tpoff" or "x@tpoff+4", perhaps with "(%rax)", in the segment of the thread. */
static bool emit_thread_address(struct binary *binary, const char *text, uint64_t pc, GArray *code)
{
    g_autoptr(GRegex) pattern = g_regex_new("([A-Za-z_][\\w.$]*)@tpoff", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    struct symbol variable = {0};
    int64_t block = 0;
    if (g_regex_match(pattern, text, 0, &match)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        if (!binary_find_thread_local(binary, name, &variable) || !thread_locals_of_program(binary, &block))
            return false;
    }
    g_autofree char *rest = g_regex_replace_literal(pattern, text, -1, 0, "0", 0, NULL);
    if (!rest || !emit_address(binary, rest, pc, code))
        return false;
    code_emit(code, OP_THREAD_POINTER, 0, block + variable.address);
    code_op(code, OP_ADD);
    return true;
}

const struct location *abi_operand(struct binary *binary, const char *operand, uint64_t address, uint64_t size,
                                   struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    if (g_str_has_prefix(operand, "%fs:"))
        return emit_thread_address(binary, operand + strlen("%fs:"), address, code)
                   ? location_of_code(PIECE_MEMORY, code, size, arena)
                   : NULL;
    bool is_value = *operand == '%' || *operand == '$';
    /* Of a pair of registers, only the first is named. */
    size = is_value ? MIN(size, sizeof(uint64_t)) : size;
    bool understood = *operand == '%'   ? emit_register(operand, code)
                      : *operand == '$' ? emit_sum(binary, operand + 1, address, code)
                                        : emit_address(binary, operand, address, code);
    return understood ? location_of_code(is_value ? PIECE_COMPUTED : PIECE_MEMORY, code, size, arena) : NULL;
}
