/*
 * Lets a runtime announce its generated code and bytecode files to snag, gdb and other readers of the GDB JIT
 * interface. Every function is thread-safe, none is async-signal-safe, and each returns 0 or an errno value.
 *
 * Code and bytecode are known by their address. Adding the same thing twice changes nothing; adding something else
 * under the same address replaces it. Add code before it first runs, and remove it before its memory is reused.
 */
#ifndef SNAG_PUBLISH_H
#define SNAG_PUBLISH_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names `size` bytes of machine code. The name is copied. */
int snag_publish_code(const char *name, const void *code, size_t size);

/*
 * Announces an ELF object whose section addresses are those of this process, with whatever symbols, CFI and DWARF it
 * has. The object is copied. `key` is the address by which it is removed, such as that of its first function.
 */
int snag_publish_object(const void *key, const void *elf, size_t size);

/* Removes what either of the two above added. ENOENT if there is nothing. */
int snag_unpublish_code(const void *code_or_key);

/* Announces a bytecode file in memory. It is not copied, and must stay there until it is removed. */
int snag_publish_bytecode(const void *file, size_t size);
int snag_unpublish_bytecode(const void *file);

#ifdef __cplusplus
}
#endif

#endif
