/* What the words in BPF's keys stand for: texts, callers and cgroups. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct key_names *key_names_create(const struct collector_setup *setup);
void key_names_destroy(struct key_names *names);

/* Takes a RECORD_NEW_NAME. */
void key_names_learn(struct key_names *names, struct context *context, const struct record *record);

/* Its text is in the arena. */
struct value key_names_value(const struct key_names *names, const struct key_part *part, uint64_t word,
                             struct arena *arena);

/* Empties BPF's tables for a new interval. What was in them stays known for as long as a key can refer to it. */
void key_names_renew(struct key_names *names);

/* The same names, for a value that is printed. */
struct value name_of_caller(const struct collector_setup *setup, const struct context *context, uint64_t time_ns,
                            uint64_t return_address, struct arena *arena);
struct value name_of_cgroup(const struct collector_setup *setup, uint64_t cgroup_id, struct arena *arena);
