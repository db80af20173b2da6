/* The probes that see a call end in its caller: see bpf/landings.h. They come when a thread asks. */
#pragma once

#include "attach/probed_files.h"

/* All are borrowed. */
struct landings_setup {
    struct kernel *kernel;
    struct registry *registry;
    struct probed_files *files;
    struct installations *installations;
    bool is_for_everyone;
};

/* Gives a landing to the call that has passed this entry or jump. Returns its value for BPF's map. */
uint32_t landings_provide(const struct landings_setup *setup, uint32_t site_index, struct context *context,
                          uint64_t return_address);

/* Has BPF ask anew for a function's landings. After that, the second takes them away. */
void landings_forget(const struct landings_setup *setup, uint32_t function);
void landings_drop(const struct landings_setup *setup, struct probe *probe, uint32_t function);
