/* What the files of this folder know about a binary beyond binary.h. */
#pragma once

#include <gelf.h>

#include "symbols/binary.h"

struct binary {
    gatomicrefcount references; /* uprobes take one from any thread */
    int fd;
    void *image;    /* our own copy of an object from memory */
    uint64_t start; /* in an archive */
    Elf *elf;       /* reads with pread, so what it has handed out outlives any change to the file */
    GElf_Ehdr header;
    char *path;
    char *build_id;
    struct root *root;
    GArray *segments;    /* GElf_Phdr: what is loaded. An object without segments has one for each section */
    GArray *attachments; /* struct attachment */
};

/* Up to `limit` bytes from an address to the end of its segment, kept with the binary. NULL if there are none. */
Elf_Data *binary_data_from(struct binary *binary, uint64_t address, uint64_t limit, Elf_Type type);

/* The value of an entry of the dynamic section. */
bool binary_dynamic_value(struct binary *binary, int64_t tag, uint64_t *value);

/* The attachment under `key`, which `load` makes on first use. */
void *binary_cached(struct binary *binary, const void *key, void *(*load)(struct binary *), GDestroyNotify destroy);
