/* calls FUNCTION COUNT: after a line of input, calls the function and prints the nanoseconds that a call took. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef long function(long number, int other);
function with_push, with_endbr64, with_sub, with_test, typed;

#define FUNCTION(name, body)                                                                \
    __asm__(".globl " #name "; .type " #name ", @function; " #name ": .cfi_startproc;" body \
            "ret; .cfi_endproc; .size " #name ", . - " #name)
#define CALL_LEAF(grow, shrink) grow "; .cfi_adjust_cfa_offset 8; call leaf;" shrink "; .cfi_adjust_cfa_offset -8;"

/* None is a leaf, so that returns are probed the safe way unless --fast-returns is given. */
FUNCTION(leaf, "mov %rdi, %rax;");
FUNCTION(with_push, CALL_LEAF("push %rbx", "pop %rbx"));
FUNCTION(with_endbr64, "endbr64;" CALL_LEAF("push %rbx", "pop %rbx"));
FUNCTION(with_sub, CALL_LEAF("sub $8, %rsp", "add $8, %rsp"));
FUNCTION(with_test, "test %esi, %esi; js 1f;" CALL_LEAF("push %rbx", "pop %rbx") "1:");

__attribute__((noinline)) long typed(long number, int other)
{
    return with_push(number, other) + other;
}

__attribute__((noipa)) long keyed(long number, const char *text)
{
    return with_push(number, *text) + number;
}

static long by_key(long number, int other)
{
    static const char *const texts[] = {"/", "/api/cart", "/api/orders/recent", "/static/style.css"};
    return keyed(number % 16, texts[number % 4]) + other;
}

static long by_many_keys(long number, int other)
{
    char text[32];
    snprintf(text, sizeof text, "/api/orders/%ld", number);
    return keyed(number, text) + other;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        function *call;
    } functions[] = {
        {"with_push", with_push}, {"with_endbr64", with_endbr64}, {"with_sub", with_sub}, {"with_test", with_test},
        {"keyed", by_key},        {"many_keys", by_many_keys},    {"typed", typed}};
    function *call = NULL;
    for (size_t i = 0; argc == 3 && i < sizeof(functions) / sizeof(*functions); i++)
        call = strcmp(argv[1], functions[i].name) ? call : functions[i].call;
    if (!call)
        return EXIT_FAILURE;
    long count = atol(argv[2]);
    struct timespec start, end;
    getchar();
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < count; i++)
        call(i, 7);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
    return EXIT_SUCCESS;
}
