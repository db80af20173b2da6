/* Which module an address belongs to, among the mapped and the generated; and what a module holds. */
#pragma once

#include "registry/registry.h"
#include "symbols/binary.h"

bool region_at(const struct context *context, uint64_t address, uint64_t time_ns, struct region *region);

/* The module at an address now, or NULL. It is the context's: take a reference to keep it beyond the present call. */
struct module *module_at(const struct context *context, uint64_t address);

/* Its ELF contents, which last as long as it does; or NULL. */
struct binary *module_binary(const struct module *module);

/* That of the file that the process runs, or NULL. */
struct module *module_of_program(const struct context *context);
