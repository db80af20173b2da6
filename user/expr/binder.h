/*
 * Names from the other modules of a process, and errno. A program is compiled once for a binary, and serves every
 * process that maps it. So it finds those through bindings, which each process has of its own.
 */
#pragma once

#include "bpf/bytecode.h"
#include "symbols/variable_global.h"

struct binder *binder_create(void);
void binder_destroy(struct binder *binder);
DEFINE_AUTO(binder, binder_destroy)

/* A new array of the binaries in which names are looked for, which lends them. It is asked for only when one is. */
typedef GPtrArray *binary_lister(void *user);

/* `user` is borrowed until the next call. NULL ends the search, and lets go of what was remembered of it. */
void binder_search_in(struct binder *binder, binary_lister *list, void *user);

/* A program's variable hides those of libraries. Its binary is kept, and bound, from then on. */
enum global_lookup binder_find_variable(struct binder *binder, const char *name, struct variable *found,
                                        struct arena *arena);

/* A new list of the variables that this search has not found; NULL if there are none. */
GStrv binder_missing_names(const struct binder *binder);

/* Only programs are searched, since each binary's DWARF would have to be. */
const struct type *binder_find_type(struct binder *binder, const char *name);

void binder_need_errno(struct binder *binder);

/* Counts what has come to need a binding; 0 while nothing does. */
unsigned binder_needs(const struct binder *binder);

/* Adds what one module of a process gives to that process's bindings. */
void binder_bind(const struct binder *binder, struct binary *binary, uint64_t bias, struct vm_bindings *bindings);
