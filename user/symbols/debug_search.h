/* Finding debug files where distributions and build systems put them. A candidate must prove that it belongs. */
#pragma once

#include "symbols/binary.h"
#include "symbols/mapped_elf.h"

/* A binary's separate debug file, or NULL. `path` becomes its name, which the caller frees. */
struct mapped_elf *debug_search_separate(struct binary *binary, char **path);

/* The file that dwz made of what several debug files share, as the one at `referrer` names it. Or NULL. */
struct mapped_elf *debug_search_shared(struct binary *binary, const char *referrer, const char *name,
                                       const char *build_id);
