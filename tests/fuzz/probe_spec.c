/* A probe as a user types it, matched against names of each kind. */
#include <stdint.h>

#include "probe/pattern.h"
#include "probe/spec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const symbols[] = {"malloc", "f.part.0", "_ZNK2ns1AIPKcEclEPFviE", "main.(*T).Add"};
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_autoptr(GError) error = NULL;
    auto_ptr(probe_spec) spec = probe_spec_parse(text, &error);
    g_assert(!spec != !error);
    if (!spec)
        return 0;
    auto_ptr(pattern) pattern = pattern_create(spec->name);
    for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++)
        g_free(pattern_label(pattern, symbols[i]));
    g_free(pattern_label(pattern, spec->name));
    return 0;
}
