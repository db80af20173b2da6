/* A context that may generate code, with its sources. For the engine's jit_*.c files only. */
#pragma once

#include "engine/jit_watch.h"
#include "jit/reader.h"
#include "jit/runtimes.h"
#include "jit/space.h"
#include "proc/process_memory.h"

struct jit_watch {
    struct engine *engine;
    GHashTable *runtimes; /* struct context -> struct jit_runtime */
    struct jit_notifiers *notifiers;
    GPtrArray *probes;   /* the struct probe of each jit: probe that is live */
    GQueue retired;      /* see jit_traps.c */
    GHashTable *advised; /* a set of struct runtime_kind */
    size_t waiting_samples;
    jit_observer *observer; /* or NULL */
    void *observer_user;
};

struct jit_runtime {
    struct jit_watch *watch;
    struct context *context;
    const struct runtime_kind *kind; /* or NULL */
    struct jit_space *space;
    struct jit_listener listener;
    struct process_memory memory;
    pid_t inner_pid;
    uid_t owner;
    uint64_t began_ns;

    GPtrArray *descriptors;     /* struct descriptor_source */
    struct jit_reader *jitdump; /* or NULL */
    struct jit_reader *perf_map;
    int perf_map_fd; /* the reader's */
    bool looks_for_perf_map;
    bool has_unnamed_code;

    GPtrArray *traps; /* struct trap, oldest first */
    bool has_had_traps, is_seized;
    unsigned unarmed_notices;

    GQueue samples;          /* those that wait for names, oldest first */
    uint64_t named_until_ns; /* how far a file that is written late has got */
    uint64_t perf_map_grew_ns;
    uint64_t sample_count, unnamed_count;
};

struct descriptor_source {
    struct jit_runtime *runtime;
    struct module *module; /* with a reference */
    struct jit_reader *reader;
    uint64_t address;
    uint64_t notifier_address; /* in the file; 0 if there is none */
    const struct jit_interface *interface;
    uint32_t cookie;
    struct uprobes *notices, *holds; /* or NULL */
    bool needs_scan;
    uint64_t scanned_ns, rest_ns;
};

/* jit_sources.c */
void jit_sources_init(struct jit_runtime *runtime);
void jit_sources_deinit(struct jit_runtime *runtime);
bool jit_sources_may_be_in(const struct module *module);
void jit_sources_find(struct jit_runtime *runtime, struct module *module, const struct proc_mapping *mapping);
void jit_sources_poll(struct jit_runtime *runtime, bool is_last);

/* jit_notifiers.c */
struct jit_notifiers *jit_notifiers_create(struct engine *engine);
void jit_notifiers_destroy(struct jit_notifiers *notifiers);
void jit_notifiers_attach(struct jit_notifiers *notifiers, struct descriptor_source *source);
void jit_notifiers_detach(struct jit_notifiers *notifiers, struct descriptor_source *source);
void jit_notifiers_drain(struct jit_notifiers *notifiers);

/* jit_traps.c. `probe` NULL: every one. */
void jit_traps_add(struct jit_runtime *runtime, struct module *module, struct probe *probe);
void jit_traps_add_present(struct jit_runtime *runtime, struct probe *probe);
void jit_traps_remove_module(struct jit_runtime *runtime, const struct module *module);
void jit_traps_remove_probe(struct jit_runtime *runtime, const struct probe *probe);
void jit_traps_free_retired(struct jit_watch *watch, const struct probe *removed);

/* jit_samples.c. Emits those that can be named now, or all. */
void jit_samples_release(struct jit_runtime *runtime, bool all);
