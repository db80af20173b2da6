/*
 * A unit that knows code which no file describes: generated or interpreted. It recognises its processes by what they
 * map, keeps its own state for each, and answers for their frames. A new one is a file and a line in runtimes.c.
 */
#pragma once

#include "jit/space.h"
#include "runtime/spots.h"
#include "safeguard/copy_guard.h"
#include "symbols/source.h"
#include "track/tracking.h"
#include "unwind/unwind.h"

/* A runtime borrows all of these. */
struct runtime_setup {
    struct registry *registry;
    struct tallies *tallies;
    struct kernel *kernel; /* NULL, like the next two, if a process is read only once, as it is added */
    struct uprobe_set *uprobes;
    struct copy_guard *copy_guard;
    bool may_have_probes;
    jit_observer *on_code; /* code has come or gone */
    void *user;
};

/* How far the names of a process's code lag behind the code. */
struct naming {
    uint64_t complete_ns;  /* what ran until then has all the names that it will get */
    bool is_buffered;      /* later, even code that has a name may have been replaced already */
    bool may_come_late;    /* for code that has none yet, as any jitdump may be buffered */
    bool comes_on_request; /* as a snapshot, which tells what is there and not since when */
    bool is_perishable;    /* they are read from the process, and so only while it lives */
    const char *advice;    /* a literal, for when code stays without names; or NULL */
};

/* Any operation but the first and the last may be NULL. */
struct runtime {
    void (*hear)(struct runtime *runtime, const struct announcement *news);
    /* Comes before the records up to now are handled. Regions have times, so it does no harm to be ahead of those. */
    void (*poll)(struct runtime *runtime, bool is_last);
    /* The last reading of what a program that has ended left behind. */
    void (*read_remains)(struct runtime *runtime, const struct context *context);
    /* Adds what it knows to what the unwinder will be told of the code at an address. */
    void (*find_code)(struct runtime *runtime, const struct context *context, uint64_t address,
                      struct unwind_code *code);
    /* The frames at an address of a module of its own, innermost first and valid until the next call; or NULL. */
    const struct source_frame *(*describe)(struct runtime *runtime, const struct module *module, uint64_t address,
                                           bool with_lines, size_t *count);
    /* Adds to what earlier runtimes have said. False for a context of which it knows nothing of the kind. */
    bool (*find_naming)(struct runtime *runtime, const struct context *context, struct naming *naming);
    /* How BPF is to walk that context's trails; false if it need not. */
    bool (*find_recipe)(struct runtime *runtime, const struct context *context, struct recipe *recipe);
    /* Takes a RECORD_OBJECT. */
    void (*learn)(struct runtime *runtime, const struct context *context, const struct record *record);
    /* Adds its spots. Those in one native frame come innermost first. */
    void (*find_spots)(struct runtime *runtime, const struct walked *walked, struct spots *spots);
    void (*name_spot)(struct runtime *runtime, const struct context *context, const struct spot *spot,
                      struct spot_names *names);
    void (*destroy)(struct runtime *runtime);
};

/* Says, once for each file, why a runtime's frames have no names. */
void runtime_refuse(const struct module *module, const char *reason);
