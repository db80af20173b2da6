/* Keeps the targets' recipes in BPF, each under the layout that a process shares with its forks. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "bpf/shared.h"
#include "registry/registry.h"

/* Borrows the map. */
struct recipes *recipes_create(int map);
void recipes_destroy(struct recipes *recipes);

/* `parent` may be NULL. A process that is amid its exec gets it at a later recipes_retry(). */
void recipes_put(struct recipes *recipes, const struct context *context, const struct context *parent,
                 const struct recipe *recipe);
void recipes_retry(struct recipes *recipes);
void recipes_drop(struct recipes *recipes, const struct context *context);

/* Walks a thread that stands still, as BPF would. */
void recipe_walk(const struct recipe *recipe, pid_t pid, const struct registers *registers, const struct memory *memory,
                 struct trail *trail);

bytes_reader recipe_read_memory; /* from a struct memory */
