/* Finding debug files where distributions and build systems put them. A candidate must prove that it belongs. */
#pragma once

#include "symbols/binary.h"
#include "symbols/mapped_elf.h"

/* One more place to look in, for the rest of the run. The text is borrowed. */
void debug_search_add_folder(const char *folder);

/* A binary's separate debug file, or NULL. `path` becomes its name, which the caller frees. */
struct mapped_elf *debug_search_separate(struct binary *binary, char **path);

/* The file that dwz made of what several debug files share, as the one at `referrer` names it. Or NULL. */
struct mapped_elf *debug_search_shared(struct binary *binary, const char *referrer, const char *name,
                                       const char *build_id);

/* Lends `take` each file that may hold a unit which was split off as `name` in `folder`, until it returns true. */
void debug_search_split(struct binary *binary, const char *folder, const char *name, bool (*take)(void *user, int fd),
                        void *user);
