/*
 * An ELF file mapped into memory, so that only the parts of its DWARF that are looked at are ever read. It holds no
 * descriptor. If the file is truncated meanwhile, what is gone reads as zeros instead of ending snag with SIGBUS.
 * For one thread only.
 */
#pragma once

#include <libelf.h>
#include <signal.h>
#include <stdbool.h>

struct mapped_elf {
    Elf *elf;
    const char *bytes;
    size_t size;
    volatile sig_atomic_t was_truncated;
    struct mapped_elf *next;
};

/* Borrows `fd`. NULL if it is no 64-bit ELF file. */
struct mapped_elf *mapped_elf_open(int fd);
void mapped_elf_close(struct mapped_elf *file);
