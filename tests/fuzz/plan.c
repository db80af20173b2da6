/* Plans for every function of an untrusted binary. Whatever it holds, no site may be one that the gate refuses. */
#include "probe/plan.h"
#include "arch/copy_hooks.h"
#include "arch/shadow_stacks.h"
#include "probe/code.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct plan_options options[] = {{0}, {.values = true, .returns = true}, {.stops = true}};
    auto_ptr(binary) binary = binary_from_memory(data, size, "input", NULL);
    auto_ptr(probe_spec) spec = probe_spec_parse("*", NULL);
    for (size_t i = 0; binary && i < G_N_ELEMENTS(options); i++) {
        auto_ptr(plan) plan = plan_probe(spec, binary, &options[i], NULL);
        for (unsigned j = 0; j < plan->sites->len; j++) {
            struct instruction instruction;
            g_assert(code_decode(binary, g_array_index(plan->sites, struct site, j).address, &instruction));
            g_assert(!instruction.refusal);
        }
    }
    if (binary) {
        g_array_unref(copy_hooks_find(binary, true));
        shadow_stacks_suit(binary);
    }
    return 0;
}
