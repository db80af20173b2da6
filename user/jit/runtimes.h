/* The runtimes that announce their code only when they are asked to. */
#pragma once

#include <stdbool.h>

struct runtime_kind {
    const char *file_names[3]; /* globs, for the module by which it is known */
    const char *advice;        /* "start node with ..." */
    bool buffers_jitdump;
    bool maps_on_request; /* its perf map is a snapshot, which may come at the very end */
    const char *host;     /* a function that jumps to generated code, which then runs in its frame; or NULL */
    const char *root;     /* a glob for the generated function with which its own stacks begin; or NULL */
    bool has_own_stacks;  /* it leaves them to call C, and the frame pointer leads back */
    bool has_own_objects; /* its descriptor lists them in a format for a plug-in of GDB's */
};

/* NULL for a file that is no runtime's. */
const struct runtime_kind *runtime_kind_of_module(const char *file_name);
