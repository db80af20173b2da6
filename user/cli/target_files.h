/* The ELF files that a TARGET runs or would run, found without BPF and without starting anything of the target's. */
#pragma once

#include "cli/target.h"

/* A new array of struct binary, each file once. What a live process maps and cannot be read is a warning. */
GPtrArray *target_files(const struct target *target, GError **error);

struct binary *target_file_open(const char *path, GError **error);

/* The name of the link by which the target has started that program, or would; or NULL. */
const char *target_file_link_name(const struct binary *binary);
