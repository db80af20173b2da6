/* All the collectors of a run, driven as one: see collector.h for what each operation means. */
#pragma once

#include "collect/collector.h"

struct collectors *collectors_create(const struct collector_setup *setup);
void collectors_destroy(struct collectors *collectors);
subscriber collectors_hear;

void collectors_begin(struct collectors *collectors, uint64_t time_ns);
void collectors_prepare_off_cpu(struct collectors *collectors);
void collectors_begin_off_cpu(struct collectors *collectors);
void collectors_take(struct collectors *collectors, struct context *context, const struct record *record);
void collectors_tick(struct collectors *collectors, uint64_t handled_ns);
void collectors_flush(struct collectors *collectors, uint64_t time_ns, enum flush_reason reason);
uint64_t collectors_oldest_held(const struct collectors *collectors);

/* Renews the table of stacks if that is due, and tells the sink. */
void collectors_bound_stacks(struct collectors *collectors, uint64_t now_ns);
