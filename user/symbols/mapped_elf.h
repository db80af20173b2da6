/*
 * An ELF file mapped into memory, so that only the parts of its DWARF that are looked at are ever read. It holds no
 * descriptor. If the file is truncated meanwhile, what is gone reads as zeros instead of ending snag with SIGBUS.
 * For one thread only.
 */
#pragma once

#include <libelf.h>
#include <signal.h>
#include <stdbool.h>

enum {
    MAPPED_ELF_HEAD = 1024, /* with the build id */
    MAPPED_ELF_TAIL = 256,  /* with the last section headers */
};

struct mapped_elf {
    Elf *elf;
    const char *bytes;
    size_t size;
    char head[MAPPED_ELF_HEAD], tail[MAPPED_ELF_TAIL]; /* as they were at first */
    volatile sig_atomic_t was_truncated;
    struct mapped_elf *next;
};

/* Borrows `fd`. NULL if it is no 64-bit ELF file. */
struct mapped_elf *mapped_elf_open(int fd);
void mapped_elf_close(struct mapped_elf *file);

/* Drops the pages of these bytes, which are read again if they are needed. Does nothing if they are not the file's. */
void mapped_elf_let_go(const struct mapped_elf *file, const void *bytes, size_t size);

/* Whether the file was truncated since, or overwritten as by cp, which leaves no page missing. */
bool mapped_elf_has_changed(const struct mapped_elf *file);
