/* The running kernel's functions, from text in the format of /proc/kallsyms. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct kernel_symbols *kernel_symbols_load(const char *path, GError **error);
void kernel_symbols_destroy(struct kernel_symbols *symbols);

/* NULL if the address is in no known function. `module` becomes "[kernel]" or, say, "[ext4]". */
const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address, const char **module);
