/*
 * One ELF file or in-memory ELF object, shared by every process that maps it. Opening reads only the headers;
 * symbols, debug files and DWARF are loaded on first use. Every address here is the file's own (a module's bias
 * turns it into a process's), and everything returned lives as long as the binary. The contents are untrusted.
 */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"

/*
 * Takes over `fd`, also on failure. `path` is the file's name inside the directory `root_fd`, under which separate
 * debug files are looked for before snag's own root; it is duplicated if needed, and may be -1.
 * Refuses, by name, what is not an ELF file, a 32-bit one, and one for another CPU.
 */
struct binary *binary_open(int fd, const char *path, int root_fd, GError **error);

/* The same for the bytes from `start` on of an archive. Offsets in the file then count from the archive's start. */
struct binary *binary_open_member(int fd, uint64_t start, uint64_t size, const char *path, int root_fd, GError **error);

/* The vDSO or a JIT object. A relocatable object is placed at its sections' addresses, CFI and DWARF included. */
struct binary *binary_from_memory(const void *bytes, size_t size, const char *name, GError **error);

struct binary *binary_ref(struct binary *binary);
void binary_unref(struct binary *binary);
DEFINE_AUTO(binary, binary_unref)

/* Whether the caller's reference is the only one, so that a cache can let it go. */
bool binary_is_unshared(const struct binary *binary);

int binary_fd(const struct binary *binary); /* -1 for one from memory */
const char *binary_path(const struct binary *binary);
const char *binary_name(const struct binary *binary);     /* the last part of the path */
const char *binary_build_id(const struct binary *binary); /* hexadecimal, or empty */
const char *binary_soname(struct binary *binary);         /* or NULL */
const char *binary_interpreter(struct binary *binary);    /* or NULL */
bool binary_needs_library(struct binary *binary, const char *glob);
uint64_t binary_entry(const struct binary *binary);
bool binary_is_program(struct binary *binary);
bool binary_is_go(struct binary *binary);

/* The bias of an executable mapping of the file's bytes from `offset` on, at `start`. */
bool binary_bias(const struct binary *binary, uint64_t start, uint64_t offset, uint64_t *bias);

/* The same for a mapping that is not executable. Segments share pages of the file, so there can be several answers. */
bool binary_nth_bias(const struct binary *binary, unsigned index, uint64_t start, uint64_t offset, uint64_t *bias);

bool binary_address_to_offset(const struct binary *binary, uint64_t address, uint64_t *offset);

/* The part of a range that lies in the first executable segment that it overlaps. */
bool binary_code_within(const struct binary *binary, uint64_t from, uint64_t to, uint64_t *start, uint64_t *end);

/* Copies the file's bytes at an address, and returns how many there were. */
size_t binary_read(struct binary *binary, uint64_t address, void *buffer, size_t size);

Elf *binary_elf(struct binary *binary);
bool binary_program_header(const struct binary *binary, uint32_t type, GElf_Phdr *found);

/* From the file itself or its separate debug file; NULL if there is none. */
Dwarf *binary_dwarf(struct binary *binary);

/* The CFI row for an address, from .eh_frame or else .debug_frame. The caller frees it with free(). NULL if none. */
Dwarf_Frame *binary_cfi_row(struct binary *binary, uint64_t address);

/* Lets a layer above keep a cache with the binary. `key` is any address that the layer owns. */
void *binary_attachment(const struct binary *binary, const void *key);
void binary_attach(struct binary *binary, const void *key, void *attachment, GDestroyNotify destroy);
