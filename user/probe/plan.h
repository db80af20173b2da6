/*
 * The planner: from a probe and a binary to sites. It is pure, and its plan holds for every process that maps the
 * binary. Each site has passed one gate, which refuses any instruction on which a uprobe could harm the target.
 */
#pragma once

#include "bpf/emulation.h"
#include "bpf/shared.h"
#include "expr/question.h"
#include "probe/spec.h"

/* The kernel runs a probed call without pushing to a shadow stack, and a thread that has one dies at the return. */
enum call_sites {
    CALL_SITES_ALLOWED,
    CALL_SITES_AVOIDED, /* no probe moves onto a call for speed */
    CALL_SITES_FORBIDDEN,
};

#define CALL_SITE_REFUSAL "a call, under a shadow stack"

enum span_role {
    SPAN_NONE,
    SPAN_START,
    SPAN_END,
};

/* Something other than an instruction that makes a probe fire. It becomes an entry, and an exit if that is needed. */
struct event_point {
    const char *name;
    uint32_t number; /* the provider's; its sites have it as their origin */
    struct variables variables;
    struct variables results; /* of a system call */
    bool may_fail;            /* such a result can be an error */
    bool is_past;             /* the instruction that caused it has run */
    bool is_unlisted;         /* its totals have no row while they are 0 */
};

/* Gives points of the probe's kind, whose parts must live in the arena. */
typedef GArray *event_lister(void *user, struct arena *arena);

struct plan_options {
    bool values;  /* arguments and results are shown, so they must be intact at the site */
    bool returns; /* plan exits too; an expression that needs the return turns this on by itself */
    bool stops;   /* the thread stops here: the site may move only past an endbr64 */
    bool no_inlines;
    bool no_placement;
    bool fast_returns; /* uretprobes wherever they are possible at all */
    bool hardware;     /* generated code: sites are hardware breakpoints, on any instruction, at entries only */
    bool heap;         /* in place of the function that the probe names: all those of allocators */
    bool has_emulation;
    bool may_land;             /* a function's `ret`s may give way to landings */
    event_lister *list_events; /* in place of a binary */
    void *events_user;
    enum call_sites call_sites;
    enum span_role span;
    const struct expr *weight;
    const struct question *question; /* or NULL, but for a span */
    struct binder *binder;           /* or NULL */
};

/* What is counted and named as one: a function with its clones and inlined copies, a line, or a USDT probe. */
struct plan_function {
    const char *name;
    unsigned index; /* in plan.functions */
    unsigned inlined_sites;
    bool lacks_debug_info; /* so a count of 0 may be due to inlining */
    bool is_unlisted;
};

struct site {
    const struct plan_function *function;
    enum site_role role;
    unsigned flags;            /* enum site_flags; SITE_AFTER_RETURN asks for a uretprobe */
    uint64_t address;          /* of the probed instruction */
    uint64_t origin;           /* what the user asked for; the address differs if the probe was moved */
    uint64_t offset;           /* in the file */
    uint64_t semaphore_offset; /* of a USDT probe, or 0 */
    int32_t frame_distance;    /* see site_entry; needed only with returns */
    int32_t return_distance;
    union emulation emulation;
    uint8_t moved_past; /* by how many bytes an event's pc lies beyond its cause, at least */
    bool is_inlined;
    bool is_call;         /* the probed instruction is one */
    bool is_cheap;        /* the kernel emulates the instruction instead of single-stepping it */
    struct program guard; /* zero: this pass is no entry or exit at all, such as a branch not taken */

    /* The rest is an entry's. */
    struct program condition, weight, fetch, match, tally;
    struct program saves, exit_condition, exit_fetch; /* for the end of its calls, wherever that is */
    struct variables variables;                       /* what a call shows */
    struct variables exit_variables;                  /* what its end shows besides, with the results last */
    size_t result_count;
    const struct key_part *key; /* one for each key of the question */
};

struct refusal {
    const char *name;
    uint64_t address;
    const char *reason;
};

/* Sites of one function at one address stand once. No sites and no refusals: nothing matched. */
struct plan {
    struct binary *binary; /* NULL for events */
    struct binary *lender; /* of their types, with a reference; or NULL */
    uint64_t landing;      /* the return address that it is for; or 0 */
    uint32_t landed;       /* BPF's number for the function whose calls end there */
    GPtrArray *functions;  /* struct plan_function, each with at least one site */
    GArray *sites;         /* struct site */
    GPtrArray *refusals;   /* lines: what matched but cannot be probed, and why */
    GArray *refused;       /* struct refusal: the same, taken apart */
    GPtrArray *notices;    /* lines: what the user should know about the sites */
    struct arena arena;
};

/* Fails for an expression that cannot be compiled for what matched. Does not look at the spec's module. */
struct plan *plan_probe(const struct probe_spec *spec, struct binary *binary, const struct plan_options *options,
                        GError **error);

/* One entry site exactly at an address, without values, for snag's own probes. Fails if the gate refuses it. */
struct plan *plan_address(struct binary *binary, uint64_t address, const char *name, GError **error);

/* NULL if there can be none. */
struct landing_request;
struct plan *plan_landing(struct binary *binary, const struct landing_request *request);

void plan_destroy(struct plan *plan);
DEFINE_AUTO(plan, plan_destroy)

/* Up to three names in these binaries that are close to the probe's, as "a, b, c"; NULL if none is. Caller frees. */
char *probe_nearest_names(const struct probe_spec *spec, struct binary *const *binaries, size_t count);
