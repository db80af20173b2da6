/* The instructions of a function, in an order in which each comes before all that it leads to without looping. */
#pragma once

#include "base/cleanup.h"
#include "probe/code.h"

struct flow_node {
    uint64_t address;
    int32_t next[2]; /* indexes of nodes, or -1; one that is not later closes a loop */
    bool is_orphan;  /* nothing is seen to lead here: the entry, a case of a switch, a handler of exceptions */
    bool jumps_by_table;
};

struct flow {
    struct span span;
    struct flow_node *nodes;
    size_t count;
};

struct flow *flow_create(struct binary *binary, struct span function);
void flow_destroy(struct flow *flow);
DEFINE_AUTO(flow, flow_destroy)
