/* A symbol's name, as a target's file gives it. */
#include <glib.h>
#include <stdint.h>

#include "symbols/names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *name = g_strndup((const char *)data, size);
    g_autofree char *bare = name_bare(name);
    g_free(name_with_parameters(name));
    name_matches("a::*", bare);
    return 0;
}
