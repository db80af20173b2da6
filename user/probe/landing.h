/* The sites at which the calls that one instruction makes are seen to end: see bpf/landings.h. */
#pragma once

#include "probe/plan.h"

struct landing_request {
    uint64_t return_address;
    uint32_t function;  /* BPF's number for it */
    uint64_t entry;     /* of that function, if it is in this binary; or 0 */
    bool is_for_speed;  /* and not for a jump, which has no other */
    bool needs_results; /* and memory, as the callee left them */
    bool stays;         /* a stack is taken there */
    bool is_only_timed; /* for a total, which counts a call whose caller crashes at once as one without a duration */
    bool has_emulation;
    enum call_sites call_sites;
};

/* Appends struct site, the landing first. False if no call returns there, or some place takes no probe. */
bool landing_find(struct binary *binary, const struct landing_request *request, GArray *sites, struct arena *arena);
