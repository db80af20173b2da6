/*
 * A collector turns records, or what BPF has added up, into events. It may hold something back, until it is flushed.
 * A new one, such as an aggregate, is a file and a line in collectors.c.
 */
#pragma once

#include "attach/installations.h"
#include "events/outlet.h"
#include "stacks/stacks.h"

/* A collector borrows all of these. */
struct collector_setup {
    struct outlet *outlet;
    struct registry *registry;
    struct jobs *jobs;
    struct targets *targets;
    struct runtimes *runtimes;
    struct stacks *stacks;
    struct installations *installations;
    struct kernel *kernel;
    struct shared_state *shared;
    uint64_t interval_ns; /* between totals; or 0 */
    struct {
        int open_calls, deferred_calls, sleepers;
        int groups, hot_totals, histograms, short_texts, long_texts, named_keys, blocks;
    } maps;
};

#define UNENDED_SPANS "spans whose end did not come"

enum flush_reason {
    FLUSH_INTERVAL, /* the sink closes an interval: what is under way is cut there, and goes on in the next */
    FLUSH_SINK,     /* the sink is about to end, so nothing is held back for a better name either */
    FLUSH_RUN,      /* nor will anything more happen */
};

/* Any operation but `destroy` may be NULL. A context or a record is borrowed for the call. */
struct collector {
    unsigned record_kinds; /* a bit for each enum record_kind that it takes */
    void (*begin)(struct collector *collector, uint64_t time_ns);
    /* Before a run that samples waits: the time for slow work that would delay its start. */
    void (*prepare_off_cpu)(struct collector *collector);
    /* Off-CPU sampling has begun in processes that were running already. */
    void (*begin_off_cpu)(struct collector *collector);
    /* `context` is NULL for a kernel thread, and for a process that has gone. */
    void (*take)(struct collector *collector, struct context *context, const struct record *record);
    void (*hear)(struct collector *collector, const struct announcement *news);
    /* After each batch of records, when all up to that time have been taken. */
    void (*tick)(struct collector *collector, uint64_t handled_ns);
    /* All records up to that time have been taken. */
    void (*flush)(struct collector *collector, uint64_t time_ns, enum flush_reason reason);
    /* The time of the oldest event that it holds back, or UINT64_MAX. */
    uint64_t (*oldest_held)(const struct collector *collector);
    /* Replaces each stack that it holds: see stacks_renew(). */
    void (*carry_over)(struct collector *collector);
    void (*destroy)(struct collector *collector);
};

/* An event with the record's time and thread. Its strings are borrowed until the next call. */
struct event event_of_record(struct jobs *jobs, struct context *context, const struct record *record,
                             enum event_kind kind);

/* Counts a stack that an event is about to carry, if there is one, and gives it. */
const struct stack *count_stack(struct tallies *tallies, struct recorded_stack recorded);
