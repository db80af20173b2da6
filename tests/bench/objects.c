/* objects COUNT: generates that many functions, announces each, and runs each for a moment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "registry/publish/snag_publish.h"

int main(int argc, char **argv)
{
    /* push %rbp; mov %rsp, %rbp; 1: dec %edi; jnz 1b; pop %rbp; ret */
    static const unsigned char count_down[16] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xcf, 0x75, 0xfc, 0x5d, 0xc3};
    long count = argc == 2 ? atol(argv[1]) : 0;
    char *code =
        mmap(NULL, count * sizeof(count_down), PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return EXIT_FAILURE;
    for (long i = 0; i < count; i++, code += sizeof(count_down)) {
        char name[32];
        snprintf(name, sizeof(name), "generated_%ld", i);
        memcpy(code, count_down, sizeof(count_down));
        if (snag_publish_code(name, code, sizeof(count_down)) != 0)
            return EXIT_FAILURE;
        ((void (*)(int))code)(50000);
    }
    return EXIT_SUCCESS;
}
