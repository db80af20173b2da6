/* empty_probe FILE OFFSET PID: attaches a BPF program that does nothing, the floor for any tracer, until killed. */
#include <bpf/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernel/uprobe_multi.h"

int main(int argc, char **argv)
{
    if (argc != 4)
        return EXIT_FAILURE;
    const uint64_t offset = strtoull(argv[2], NULL, 0);
    struct uprobe_multi probe = {.path = argv[1], .offsets = &offset, .count = 1, .pid = atoi(argv[3])};
    if (uprobe_multi_link(uprobe_multi_load_empty_program(), &probe) < 0) {
        perror("cannot attach");
        return EXIT_FAILURE;
    }
    fputs("attached\n", stderr);
    pause();
}
