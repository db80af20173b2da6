/* The binaries that targets map. A file that many processes map is opened and parsed once. */
#pragma once

#include "proc/proc.h"
#include "symbols/binary.h"

struct files *files_create(void);
void files_destroy(struct files *files);

/* These give a new reference. STATUS_INVALID_ARGUMENT: the file is there, but is no ELF file that snag can read. */
struct binary *files_open_mapped(struct files *files, pid_t tid, int root_fd, const struct proc_mapping *mapping,
                                 GError **error);
struct binary *files_open_path(struct files *files, const char *path, GError **error);

/* For a library inside a zip file, the end of its path: "!/lib/libx.so". Otherwise NULL. */
const char *files_member_path(const struct binary *binary);

/* Borrowed, or NULL. Every 64-bit process has the same one as snag. */
struct binary *files_vdso(struct files *files);

/* A file is parsed anew when its time changes, and this tells whether two binaries are of one file all the same. */
bool files_are_one(struct binary *a, struct binary *b);

bool files_is_deleted(const struct binary *binary);

/* Closes what no process has mapped for a while. */
void files_sweep(struct files *files, uint64_t now_ns);
