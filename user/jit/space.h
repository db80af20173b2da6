/*
 * The JIT objects of one context, from all its sources, as modules of the registry with timed regions in
 * `context->generated`. Where two sources describe the same code, the one that knows more stands alone.
 */
#pragma once

#include "jit/object.h"
#include "registry/registry.h"

struct jit_change {
    enum jit_action action;
    struct context *context;
    struct module *module;
    struct jit_object *object;
    uint64_t time_ns;
};

typedef void jit_observer(void *user, const struct jit_change *change);

/* Modules that the context has inherited from its parent count as its own, until other code takes their place. */
struct jit_space *jit_space_create(struct registry *registry, struct context *context, jit_observer *observer,
                                   void *user);

/* Leaves the modules to the registry. */
void jit_space_destroy(struct jit_space *space);

/* False if the context has too many objects. */
bool jit_space_add(struct jit_space *space, struct jit_object *object, uint64_t time_ns);
void jit_space_remove(struct jit_space *space, struct jit_object *object, uint64_t time_ns);
void jit_space_move(struct jit_space *space, uint64_t from, uint64_t to, uint64_t time_ns);

/* A new array of the modules of a context that are JIT objects, oldest first. */
GPtrArray *jit_modules_of(const struct context *context);
