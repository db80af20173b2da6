/* The runtimes that announce their code only when they are asked to. */
#pragma once

#include <stdbool.h>

struct runtime_kind {
    const char *file_names[3]; /* globs, for the module by which it is known */
    const char *advice;        /* "start node with ..." */
    bool buffers_jitdump;
    bool maps_on_request; /* its perf map is a snapshot, which may come at the very end */
};

/* NULL for a file that is no runtime's. */
const struct runtime_kind *runtime_kind_of_module(const char *file_name);
