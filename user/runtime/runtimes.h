/* All the runtimes of a run, asked as one: see runtime.h for what each question means. */
#pragma once

#include "runtime/runtime.h"

/* Without a setup there are none. The setup's `on_code` is not used. */
struct runtimes *runtimes_create(const struct runtime_setup *setup);
void runtimes_destroy(struct runtimes *runtimes);
bool runtimes_are_read(const struct runtimes *runtimes);
subscriber runtimes_hear;

/* Tells of each change to generated code, before the listing hears of it. `user` is borrowed. */
void runtimes_observe(struct runtimes *runtimes, jit_observer *observer, void *user);

/* Reports the code that is present, and from then on each change, to the very end. NULL ends the listing. */
void runtimes_list(struct runtimes *runtimes, jit_observer *observer, void *user);
bool runtimes_are_listed(const struct runtimes *runtimes);

void runtimes_poll(struct runtimes *runtimes, bool is_last);
void runtimes_read_remains(struct runtimes *runtimes, const struct context *context);
bool runtimes_find_naming(struct runtimes *runtimes, const struct context *context, struct naming *naming);

bool runtimes_find_recipe(struct runtimes *runtimes, const struct context *context, struct recipe *recipe);
void runtimes_learn(struct runtimes *runtimes, const struct context *context, const struct record *record);
void runtimes_find_spots(struct runtimes *runtimes, const struct walked *walked, struct spots *spots);

/* What the unwinder needs of the code that was at an address at a time. Its `owner` is the context's struct module. */
bool runtimes_find_code(struct runtimes *runtimes, const struct context *context, uint64_t address, uint64_t time_ns,
                        struct unwind_code *code);

/* The frames at an address in any module, innermost first and valid until the next call; or NULL. */
const struct source_frame *runtimes_describe(struct runtimes *runtimes, const struct module *module, uint64_t address,
                                             bool with_lines, size_t *count);
