/*
 * The model of what snag watches, as plain data and rules: no system calls. One thread owns a registry. Ids come from
 * one counter and are never reused.
 *
 * The registry owns its jobs, contexts and invocations, and copies the strings that it is given. A pointer to one of
 * them is borrowed, and is good until that is removed. A search gives NULL if there is none.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "registry/regions.h"

enum {
    COMM_SIZE = 16
};

/* A cgroup. Jobs nest, and hold processes. */
struct job {
    uint64_t id; /* the cgroup's id, not one of the registry's */
    char *name;
    struct job *parent;
    GPtrArray *children; /* struct job */
    GPtrArray *contexts; /* struct context */
};

/* A process between two execs. */
struct context {
    uint64_t id;
    pid_t pid;
    uint64_t start_ns;
    char comm[COMM_SIZE];
    struct job *job;              /* NULL for a process that stands at the top */
    GHashTable *invocations;      /* tid -> struct invocation */
    GHashTable *modules;          /* a set of struct module, each holding a reference */
    struct region_map *mappings;  /* what the kernel has mapped executable */
    struct region_map *generated; /* what a JIT says lies inside those mappings */
    void *state;                  /* owned by tracking: see track/tracking.h */
};

/* A thread. */
struct invocation {
    uint64_t id;
    pid_t tid;
    char comm[COMM_SIZE];
    struct context *context;
    unsigned suspension_depth;
};

enum registry_change_kind {
    CONTEXT_ADDED,
    CONTEXT_REMOVED,
    MODULE_ADDED,
    MODULE_REMOVED,
    INVOCATION_ADDED,
    INVOCATION_REMOVED,
};

/*
 * Observers are told after an addition and before a removal, so the pointers are good during the call. Removing a
 * context first removes its invocations and modules.
 */
struct registry_change {
    enum registry_change_kind kind;
    struct context *context;
    struct module *module;
    struct invocation *invocation;
};

typedef void registry_observer(void *user, const struct registry_change *change);

struct registry *registry_create(void);

/* Removes each context first, and tells the remaining observers of that. */
void registry_destroy(struct registry *registry);
uint64_t registry_next_id(struct registry *registry);

/* Observers hear of additions in the order in which they began to observe, and of removals in the opposite order. */
void registry_observe(struct registry *registry, registry_observer *observer, void *user);
void registry_unobserve(struct registry *registry, registry_observer *observer, void *user);

/* The ids of the jobs from the top down to a parent. An empty one is the top itself. */
struct ancestry {
    const uint64_t *ids;
    size_t depth;
};

/* Adding fails with STATUS_NOT_FOUND for a wrong ancestry, and with STATUS_ALREADY_EXISTS. */
struct job *registry_add_job(struct registry *registry, struct ancestry parent, uint64_t id, const char *name,
                             GError **error);
struct job *registry_find_job(struct registry *registry, uint64_t id);

/* Removes the jobs that hold no process, directly or below. */
void registry_prune_jobs(struct registry *registry);

struct context *registry_add_context(struct registry *registry, struct ancestry job, pid_t pid, uint64_t start_ns,
                                     const char *comm, GError **error);
void registry_move_context(struct registry *registry, struct context *context, struct job *job);
void registry_remove_context(struct registry *registry, struct context *context);
struct context *registry_find_process(struct registry *registry, pid_t pid);
struct context *registry_find_context(struct registry *registry, uint64_t id);
size_t registry_context_count(const struct registry *registry);

/* Every context, ordered by id. The caller frees the array, which only borrows them. */
GPtrArray *registry_contexts(struct registry *registry);

/* Depth first. Each process comes with its job path, and the first false stops the walk. */
typedef bool registry_visitor(void *user, struct context *context, struct ancestry path, GError **error);
bool registry_walk(struct registry *registry, registry_visitor *visit, void *user, GError **error);

struct invocation *registry_add_invocation(struct registry *registry, struct context *context, pid_t tid,
                                           const char *comm, GError **error);
void registry_remove_invocation(struct registry *registry, struct invocation *invocation);
struct invocation *registry_find_thread(struct registry *registry, pid_t tid);
struct invocation *registry_find_invocation(struct registry *registry, uint64_t id);

/* Takes a reference, and gives the module an id if it has none. Adding it again changes nothing. */
void registry_add_module(struct registry *registry, struct context *context, struct module *module);

/* Drops the context's reference. The caller must end the module's regions, which keep it alive until a prune. */
void registry_remove_module(struct registry *registry, struct context *context, struct module *module);

/* Gives a forked child the modules and the present regions of its parent. */
void registry_inherit(struct registry *registry, struct context *child, const struct context *parent);

/* The context's modules and invocations, ordered by id. The caller frees each array, which only borrows them. */
GPtrArray *context_modules(const struct context *context);
GPtrArray *context_invocations(const struct context *context);

bool context_has_main_thread(const struct context *context);

/* A thread through which the process's memory and /proc entries can be reached. */
pid_t context_live_thread(const struct context *context);
