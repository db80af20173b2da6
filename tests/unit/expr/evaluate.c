/* Expressions over this program's own globals, through its own debug information. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "arch/abi.h"
#include "expr/values.h"
#include "symbols/symbol_table.h"

enum shade {
    SHADE_DARK = -1,
    SHADE_LIGHT = 4
};

struct sample {
    int number;
    double real;
    float single;
    long double extended;
    enum shade shade;
    bool flag;
    const char *text;
    char name[6];
    short grid[2][3];
    struct sample *next;
    struct __attribute__((packed)) {
        unsigned low : 3;
        long straddling : 63;
        unsigned high : 6;
    };
};

struct sample sample = {-7,      2.5,        0.5F, -4, SHADE_DARK, true, "hello", "ab", {{1, 2, 3}, {4, 5, 6}},
                        &sample, {5, -9, 33}};
struct sample blank;

static struct arena arena;
static struct expr_scope scope;
static struct variable parameters[3];
static uint8_t vectors[VECTOR_REGISTER_COUNT][VECTOR_REGISTER_SIZE];
static struct registers registers = {.known = REGISTERS_ALL, .vectors = vectors};

static size_t read_own_memory(const struct memory *memory G_GNUC_UNUSED, uint64_t address, void *buffer, size_t size)
{
    return MAX(0, syscall(SYS_process_vm_readv, getpid(), &(struct iovec){buffer, size}, 1L,
                          &(struct iovec){(void *)address, size}, 1L, 0L));
}

static const struct memory own_memory = {read_own_memory};
static const struct value_source source = {&registers, &own_memory, 10, 11, .comm = "a-fifteen-chars"};

static void open_self(void)
{
    struct symbol symbol;
    scope.binary = binary_open(open("/proc/self/exe", O_RDONLY), "/proc/self/exe", -1, NULL);
    cr_assert(scope.binary && binary_find_symbol(scope.binary, "read_own_memory", &symbol));
    scope.address = symbol.address;
    registers.value[REGISTER_PC] = (uintptr_t)read_own_memory;
    registers.value[REGISTER_RDI] = 0x1234567800000080;
    struct abi_call call = abi_call_begin(&type_void, false);
    parameters[0] = (struct variable){"small", &type_char, .location = abi_next_argument(&call, &type_char, &arena)};
    parameters[1] =
        (struct variable){"ratio", &type_double, .location = abi_next_argument(&call, &type_double, &arena)};
    parameters[2] = (struct variable){"gone", .type = &type_char};
    scope.variables = (struct variables){parameters, G_N_ELEMENTS(parameters)};
}

static void close_self(void)
{
    binary_unref(scope.binary);
    arena_deinit(&arena);
}

TestSuite(evaluate, .init = open_self, .fini = close_self);

static struct value evaluate(const char *text)
{
    GError *error = NULL;
    struct value value = {0};
    auto_ptr(expr) expr = expr_parse(text, &error);
    cr_assert(expr && values_evaluate(expr, &scope, &source, &arena, &value, &error), "%s",
              error ? error->message : "");
    return value;
}

/* The compiler of this test says what is right. */
#define AS_IN_C(expression) cr_expect_eq(evaluate(#expression).integer, (expression), "%s", #expression)

Test(evaluate, integers_and_pointers_as_in_c)
{
    AS_IN_C(sample.number / 2 + sample.number % 4 * 3);
    AS_IN_C(sample.number / 2U);
    AS_IN_C(sample.number >> 1);
    AS_IN_C((uint8_t)sample.number + '\n' + 010 + 0x10);
    AS_IN_C(sample.low - 6);
    AS_IN_C(sample.straddling);
    AS_IN_C(sample.next->next->high);
    AS_IN_C(sample.grid[1][sample.low - 3]);
    AS_IN_C(*(*(sample.grid + 1) + 1));
    AS_IN_C(&sample.grid[1][2] - sample.grid[0]);
    AS_IN_C(((struct sample *)(long)&sample)->shade == SHADE_DARK ? SHADE_LIGHT : 0);
    AS_IN_C(*(const unsigned char *)(1 + sample.text));
    AS_IN_C(blank.next && blank.next->number);
    AS_IN_C(sizeof(struct sample) + sizeof sample.grid[0] * sizeof(short) + sizeof(char *));
}

Test(evaluate, strings_compare_by_their_text)
{
    static const char *const truths[] = {
        "sample.text == \"hello\"",  "sample.text != \"hell\"",          "sample.text != \"hello!\"",
        "sample.name == \"a\\x62\"", "sample.name != \"much too long\"", "comm == \"a-fifteen-chars\"",
        "comm != \"a-fifteen\"",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(truths); i++)
        cr_expect_eq(evaluate(truths[i]).integer, 1, "%s", truths[i]);
}

Test(evaluate, globs_agree_with_fnmatch)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    static const char *const pieces[] = {"a", "b", "/", "*", "?", "[ab]", "[!a]", "[a-c]", "**"};
    char text[12];
    blank.text = text;
    for (int turn = 0; turn < 2000; turn++) {
        g_autoptr(GString) pattern = g_string_new("");
        for (int i = g_rand_int_range(random, 0, 6); i > 0; i--)
            g_string_append(pattern, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        memset(text, 0, sizeof text);
        for (int i = g_rand_int_range(random, 0, 7); i-- > 0;)
            text[i] = "ab/c"[g_rand_int_range(random, 0, 4)];
        g_autofree char *expression = g_strdup_printf("blank.text ~ \"%s\"", pattern->str);
        cr_assert_eq(evaluate(expression).integer, !fnmatch(pattern->str, text, 0), "%s for %s", expression, text);
    }
}

Test(evaluate, lengths_views_and_registers)
{
    static const char *const truths[] = {
        "len(sample.text) == 5",
        "len(sample.grid) == 2",
        "str(sample.text, 2) == \"he\"",
        "(*sample.grid[1]@3)[2] == 6",
        "len(*sample.grid[0]@5) == 5",
        "$rdi == 0x1234567800000080",
        "$edi == 0x80",
        "comm ~ \"a-*s\"",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(truths); i++)
        cr_expect_eq(evaluate(truths[i]).integer, 1, "%s", truths[i]);
    struct value bytes = evaluate("bytes(sample.name, 3)");
    cr_expect(bytes.kind == VALUE_BYTES && bytes.length == 3 && !memcmp(bytes.text, "ab", 3));
}

Test(evaluate, values_keep_their_types)
{
    cr_expect_eq(evaluate("arg0").integer, -128);
    cr_expect(evaluate("sample.real").real == 2.5 && evaluate("sample.extended").real == -4);
    cr_expect_str_eq(evaluate("sample.shade").text, "SHADE_DARK");
    cr_expect_str_eq(evaluate("sample.grid").type_name, "short int[2][3]");
    cr_expect_str_eq(evaluate("sample.text").type_name, "const char *");
    cr_expect_eq(evaluate("gone").kind, VALUE_UNAVAILABLE);
    struct value whole = evaluate("sample.next");
    cr_assert(whole.kind == VALUE_STRUCT && whole.member_count == 11 && whole.bits == (uintptr_t)&sample);
    cr_expect_str_eq(whole.members[6].text, "hello");
    cr_expect_eq(whole.members[9].kind, VALUE_POINTER);
    cr_expect_eq(whole.members[10].members[1].integer, -9);
}

static bool assign(const char *place_text, const char *value_text)
{
    auto_ptr(expr) place = expr_parse(place_text, NULL);
    auto_ptr(expr) value = expr_parse(value_text, NULL);
    g_autoptr(GArray) writes = values_plan_assignment(place, value, &scope, &source, &arena, NULL);
    for (size_t i = 0; writes && i < writes->len; i++) {
        const struct value_write *write = &g_array_index(writes, struct value_write, i);
        void *to = write->kind == WRITE_MEMORY     ? (void *)write->where
                   : write->kind == WRITE_REGISTER ? (void *)&registers.value[write->where]
                                                   : vectors[write->where];
        memcpy(to, write->bytes, write->size);
    }
    return writes;
}

Test(evaluate, assignments_convert_and_touch_nothing_else)
{
    cr_expect(assign("blank", "sample") && blank.grid[1][2] == 6);
    cr_expect(assign("blank.number", "-2.9") && blank.number == -2);
    cr_expect(assign("blank.single", "sample.number") && blank.single == -7);
    cr_expect(assign("blank.extended", "sample.real") && blank.extended == 2.5);
    cr_expect(assign("blank.flag", "256") && blank.flag);
    cr_expect(assign("blank.shade", "SHADE_LIGHT") && blank.shade == SHADE_LIGHT);
    cr_expect(assign("blank.name", "\"12345\"") && g_str_equal(blank.name, "12345"));
    cr_expect(assign("blank.text", "sample.name") && blank.text == sample.name);
    cr_expect(assign("blank.straddling", "12") && blank.straddling == 12 && blank.low == 5 && blank.high == 33);
    cr_expect(assign("small", "-2") && registers.value[REGISTER_RDI] == 0xfffffffe);
    cr_expect(assign("ratio", "0.25") && evaluate("ratio").real == 0.25);
    cr_expect(!assign("blank.name", "\"123456\"") && !assign("blank.text", "\"x\"") && !assign("blank", "1"));
    cr_expect(!assign("gone", "1") && !assign("small", "gone") && !assign("small + 1", "1") &&
              !assign("SHADE_DARK", "1"));
}

static void expect_refusal(const char *text, enum status status, const char *reason, int column)
{
    g_autoptr(GError) error = NULL;
    struct program program;
    auto_ptr(expr) expr = expr_parse(text, &error);
    cr_assert(!expr || !expr_compile(expr, &scope, &arena, &program, &error), "%s", text);
    g_autofree char *caret = g_strdup_printf("\n  %*s^", column, "");
    cr_expect(error->code == (int)status && strstr(error->message, reason) &&
                  (column < 0 || g_str_has_suffix(error->message, caret)),
              "%s", error->message);
}

Test(evaluate, mistakes_are_named_and_placed)
{
    static const struct {
        const char *text, *reason;
        int column;
    } mistakes[] = {
        {"", "expected a name", 0},
        {"small = 1", "==", 6},
        {"(small", "expected ')'", 6},
        {"\"é\" == sample.text && 09", "not a number", 22},
        {"small > 18446744073709551616", "64 bits", 8},
        {"sample.text == 'ab'", "double quotes", 15},
        {"sample.text == \"ab", "never closed", 15},
        {"strlen(small)", "cannot call", 6},
        {"1 + smal", "in scope: small, ratio, gone", 4},
        {"gone && sample.numbr", "it has: number, real", 15},
        {"ratio > 1", "floating point", 0},
        {"small > 1.5", "floating point", 8},
        {"sample", "one of its members", 0},
        {"*small", "not a pointer", 1},
        {"small == \"x\"", "not a string", 0},
        {"sample.text * 2", "pointer", 12},
        {"comm == \"sixteen-letters!\"", "15 bytes", 0},
        {"retval", "return", 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++)
        expect_refusal(mistakes[i].text, STATUS_INVALID_ARGUMENT, mistakes[i].reason, mistakes[i].column);
    expect_refusal("small && gone", STATUS_UNAVAILABLE, "optimised", 9);
}

Test(evaluate, depth_and_length_are_bounded)
{
    static const struct {
        const char *before, *after;
        int count;
    } shapes[] = {{"(", ")", 100000}, {"!", "", 100000}, {"", "+1", 100000}, {"1?1:", "", 100000}, {"1+(", ")", 40}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        g_autoptr(GString) text = g_string_new("");
        for (int k = 0; k < 2 * shapes[i].count + 1; k++)
            g_string_append(text, k < shapes[i].count    ? shapes[i].before
                                  : k == shapes[i].count ? "1"
                                                         : shapes[i].after);
        expect_refusal(text->str, STATUS_INVALID_ARGUMENT, "simplify it", -1);
    }
}
