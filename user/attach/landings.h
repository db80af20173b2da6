/* The probes that see a call end after it has left by a jump: see bpf/landings.h. They come when a thread asks. */
#pragma once

#include "attach/probed_files.h"

struct landings_setup {
    struct kernel *kernel;
    struct probed_files *files;
    struct installations *installations;
    bool is_for_everyone;
};

/* Answers a REQUEST_LANDING, in BPF's map. */
void landings_serve(const struct landings_setup *setup, struct probe *probe, struct context *context,
                    const struct request *request);

/* Takes away the sites that have come to cost many times what the probe's own do. Call it a few times a second. */
void landings_curb_waste(const struct landings_setup *setup, struct probe *probe);
