/* Any text as a condition, a value to print and both sides of an assignment. */
#include <string.h>

#include "arch/abi.h"
#include "bpf/group_table.h"
#include "expr/question.h"
#include "expr/values.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t read_low_memory(const struct memory *memory G_GNUC_UNUSED, uint64_t address, void *buffer, size_t size)
{
    size_t got = address < CPU_PAGE_SIZE ? MIN(size, CPU_PAGE_SIZE - address) : 0;
    for (size_t i = 0; i < got; i++)
        ((uint8_t *)buffer)[i] = (address + i) % 8 ? 0 : address + i;
    return got;
}

static const struct enumerator colours[] = {{"RED", 0}, {"BLUE", -2}};
static const struct type colour = {TYPE_ENUM, "colour", 4, 4, true, .count = 2, .enumerators = colours};
static const struct type name = {TYPE_ARRAY, "char[8]", 8, 1, .count = 8, .target = &type_char};
static const struct type wide = {TYPE_INTEGER, "long", 8, 8, .is_signed = true};
static const struct type node;
static const struct type pointer = {TYPE_POINTER, "node *", 8, 8, .target = &node};
static const struct member members[] = {
    {"next", &pointer, .offset = 0},        {"name", &name, .offset = 8},      {"real", &type_double, .offset = 16},
    {"bits", &wide, 24, 3, .bit_size = 63}, {"colour", &colour, .offset = 36},
};
static const struct type node = {TYPE_STRUCT, "node", 40, 8, .count = G_N_ELEMENTS(members), .members = members};

static struct variables sample_variables(struct arena *arena)
{
    struct variable variables[] = {
        {"p", .type = &pointer}, {"n", .type = &node},        {"a", .type = &name},
        {"c", .type = &colour},  {"d", .type = &type_double}, {"w", .type = NULL},
    };
    struct abi_call call = abi_call_begin(&type_void, false);
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        variables[i].location = abi_next_argument(&call, variables[i].type ?: &wide, arena);
    return (struct variables){arena_copy(arena, variables, sizeof(variables)), G_N_ELEMENTS(variables)};
}

static void ask(const char *text, bool prints, struct arena *arena)
{
    struct question question;
    question_init(&question);
    struct expr_scope scope = {.variables = sample_variables(arena), .function = "f"};
    g_autoptr(GArray) saves = code_new();
    struct keeping keeping = {saves, .results = {scope.variables.items, 1}};
    struct answer answer;
    if (question_add_list(prints ? question.prints : question.keys, text, NULL) &&
        question.keys->len <= MAX_KEY_PARTS && question_compile(&question, &scope, &keeping, arena, &answer, NULL)) {
        g_assert(program_fits(answer.tally));
        g_assert(program_fits(values_compile_fetch(answer.keeps, answer.printed, arena)));
        g_assert(program_fits(values_compile_fetch(answer.exit_keeps, answer.printed_at_exit, arena)));
    }
    question_deinit(&question);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_arena arena = {0};
    ask(arena_copy(&arena, data, size), false, &arena);
    ask(arena_copy(&arena, data, size), true, &arena);
    g_autoptr(GError) error = NULL;
    auto_ptr(expr) expr = expr_parse(arena_copy(&arena, data, size), &error);
    g_assert(!expr != !error);
    if (!expr)
        return 0;
    static const uint8_t vectors[VECTOR_REGISTER_COUNT][VECTOR_REGISTER_SIZE];
    struct registers registers = {{[REGISTER_RDI] = 64, [REGISTER_SP] = 128}, REGISTERS_ALL, .vectors = vectors};
    struct value_source source = {&registers, &(struct memory){read_low_memory}, 1, 2, .comm = "name"};
    struct expr_scope scope = {.variables = sample_variables(&arena)};
    struct program program, at_exit;
    struct value value;
    uint64_t result;
    bool compiled = expr_compile(expr, &scope, &arena, &program, &error);
    g_assert(compiled == !error);
    if (compiled)
        program_run(program, &source, &result);
    g_autoptr(GArray) saves = code_new();
    struct keeping keeping = {saves, .results = {scope.variables.items, 1}};
    if (expr_compile_split(expr, &scope, &keeping, &arena, &program, &at_exit, NULL))
        g_assert(!(program_inputs(at_exit).registers & ~(1U << REGISTER_RDI)));
    values_evaluate(expr, &scope, &source, &arena, &value, NULL);
    for (const char *const *text = (const char *const[]){"n", "a", "d", "n.bits", NULL}; *text; text++) {
        auto_ptr(expr) other = expr_parse(*text, NULL);
        g_autoptr(GArray) to G_GNUC_UNUSED = values_plan_assignment(other, expr, &scope, &source, &arena, NULL);
        g_autoptr(GArray) from G_GNUC_UNUSED = values_plan_assignment(expr, other, &scope, &source, &arena, NULL);
    }
    return 0;
}
