/* calls FUNCTION COUNT [2]: after a line of input, one or two threads call it so often. Prints a call's nanoseconds. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>

typedef long function(long number, int other);
function with_push, with_endbr64, with_sub, with_test, typed;
long keyed(long number, const char *text);
static function *call;
static long count;

#define FUNCTION(name, body)                                                                \
    __asm__(".globl " #name "; .type " #name ", @function; " #name ": .cfi_startproc;" body \
            "ret; .cfi_endproc; .size " #name ", . - " #name)
#define CALL_LEAF(grow, shrink) grow "; .cfi_adjust_cfa_offset 8; call leaf;" shrink "; .cfi_adjust_cfa_offset -8;"

FUNCTION(leaf, "mov %rdi, %rax;");
FUNCTION(with_push, CALL_LEAF("push %rbx", "pop %rbx"));
FUNCTION(with_endbr64, "endbr64;" CALL_LEAF("push %rbx", "pop %rbx"));
FUNCTION(with_sub, CALL_LEAF("sub $8, %rsp", "add $8, %rsp"));
FUNCTION(with_test, "test %esi, %esi; js 1f;" CALL_LEAF("push %rbx", "pop %rbx") "1:");

__attribute__((noinline)) long typed(long number, int other)
{
    return with_push(number, other) + other;
}

__attribute__((noinline)) long keyed(long number, const char *text)
{
    return with_push(number, *text) + number;
}

/* A site on the long nop that newer kernels can turn into a call. */
#undef _SDT_NOP
#define _SDT_NOP \
    .byte 0x0f;  \
    .byte 0x1f;  \
    .byte 0x44;  \
    .byte 0;     \
    .byte 0

static long with_long_nop(long number, int other)
{
    DTRACE_PROBE(calls, long_nop);
    return with_push(number, other) + other;
}

static void *repeat(void *unused)
{
    function *chosen = call;
    for (long i = 0, end = count; i < end; i++)
        chosen(i, 7);
    return unused;
}

static void *repeat_directly(void *unused)
{
    for (long i = 0, end = count; i < end; i++)
        with_push(i, 7);
    return unused;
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
        {"with_push", with_push},   {"with_endbr64", with_endbr64}, {"with_sub", with_sub}, {"with_test", with_test},
        {"keyed", by_key},          {"many_keys", by_many_keys},    {"typed", typed},       {"directly", with_push},
        {"long_nop", with_long_nop}};
    for (size_t i = 0; argc >= 3 && i < sizeof(functions) / sizeof(*functions); i++)
        call = strcmp(argv[1], functions[i].name) ? call : functions[i].call;
    if (!call)
        return EXIT_FAILURE;
    count = atol(argv[2]);
    void *(*work)(void *) = strcmp(argv[1], "directly") ? repeat : repeat_directly;
    bool has_second = argc > 3 && !strcmp(argv[3], "2");
    pthread_t second;
    struct timespec start, end;
    getchar();
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (has_second)
        pthread_create(&second, NULL, work, NULL);
    work(NULL);
    if (has_second)
        pthread_join(second, NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
    return EXIT_SUCCESS;
}
