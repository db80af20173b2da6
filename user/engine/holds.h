/* What becomes of a thread that BPF holds: at a gate it waits for new code to get its probes, at a probe for its owner.
 */
#pragma once

#include "attach/gate.h"
#include "attach/probes.h"
#include "engine/loop.h"
#include "kernel/requests.h"

/* Borrows all of these. The tracer calls back only from the main context, so they can be set after it is made. */
struct holds {
    struct loop *loop;
    struct tracking *tracking;
    struct shared_state *shared;
    struct tracer *tracer;
    struct launcher *launcher;
    struct gatekeeper *gatekeeper;
    struct probes *probes;
    struct installations *installations;
    struct outlet *outlet;
    struct requests *gate_requests;
    bool is_wide;
};

/* For struct tracer_setup, with the holds as its user. */
void holds_on_held(void *user, const struct record *record);
void holds_on_missed(void *user, const struct record *record, const GError *why);

/* For the loop's breathers: a thread that waits for a landing need not wait for the records before it too. */
void holds_on_breather(void *user);

/* For a watch on the descriptor of the gate's requests, whose threads wait in BPF and are not seized. */
gboolean holds_on_gate_requests(int fd, GIOCondition condition, void *holds);
