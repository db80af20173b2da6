/* A context that may generate code, with its sources. For the files of the JIT runtime only. */
#pragma once

#include "jit/reader.h"
#include "jit/runtimes.h"
#include "proc/process_memory.h"
#include "runtime/runtime.h"

struct jit_watch {
    struct runtime runtime;
    struct runtime_setup setup;
    GHashTable *processes; /* struct context -> struct jit_process, which it owns */
    struct jit_notifiers *notifiers;
    struct source_frame described;
};

/* It owns its space and its sources, and goes when its context ends. */
struct jit_process {
    struct jit_watch *watch;
    struct context *context;
    const struct runtime_kind *kind; /* or NULL */
    uint64_t host_pc;                /* see struct unwind_code */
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
    struct growth *perf_map_growth;
    bool looks_for_perf_map;
    bool has_unnamed_code, had_unnamed_code; /* since the last poll; ever */

    uint64_t named_until_ns; /* how far a file that is written late has got */
    uint64_t perf_map_grew_ns;
};

struct descriptor_source {
    struct jit_process *process;
    struct module *module; /* with a reference */
    struct jit_reader *reader;
    uint64_t address;
    uint64_t notifier_address; /* in the file; 0 if there is none */
    const struct jit_interface *interface;
    uint32_t cookie;
    struct uprobes *notices, *holds; /* or NULL */
    bool needs_scan;
    bool has_blind_spot; /* it has a notifier, and no scan has yet succeeded with that probed */
    uint64_t scanned_ns, rest_ns;
};

/* jit_sources.c */
void jit_sources_init(struct jit_process *process);
void jit_sources_deinit(struct jit_process *process);
bool jit_sources_may_be_in(const struct module *module);
void jit_sources_find(struct jit_process *process, struct module *module, const struct proc_mapping *mapping);
void jit_sources_poll(struct jit_process *process, bool is_last);

/* jit_notifiers.c. The setup is borrowed, and so is a source from its attach to its detach. */
struct jit_notifiers *jit_notifiers_create(const struct runtime_setup *setup);
void jit_notifiers_destroy(struct jit_notifiers *notifiers);
void jit_notifiers_attach(struct jit_notifiers *notifiers, struct descriptor_source *source);
void jit_notifiers_detach(struct jit_notifiers *notifiers, struct descriptor_source *source);
void jit_notifiers_drain(struct jit_notifiers *notifiers);
