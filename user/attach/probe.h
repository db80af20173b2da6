/* A probe: what was asked for, and how far it has got with finding its places. */
#pragma once

#include "bpf/shared.h"
#include "probe/plan.h"
#include "registry/breakpoint.h"
#include "registry/registry.h"

/* A thread that a probe has stopped. All of it is borrowed for the call. */
struct probe_stop {
    struct breakpoint *breakpoint;
    struct invocation *invocation;
    const struct record *record; /* the registers before the probed instruction ran, and what `fetch` copied */
};

struct probe_request {
    const char *text; /* with its condition; copied */
    enum breakpoint_action action;
    struct plan_options
        plan; /* `values`, `stops` and `call_sites` follow from the rest; its expressions are borrowed */
    bool stack;
    unsigned every;
    bool may_wait;      /* no error if nothing in a running target matches yet */
    uint64_t id;        /* of a probe that this one replaces; or 0 */
    bool is_unnumbered; /* nobody will type its id, so it takes none of the small ones */
    pid_t only_tid;
    bool only_pursued; /* for the threads that a suspend is after */
    /* For BREAKPOINT_STOP. The thread stays stopped until tracer_release(). */
    void (*on_stop)(void *user, const struct probe_stop *stop);
    /* The probe has sites in this module of this context. May be NULL; may come before the add returns. */
    void (*on_resolved)(void *user, struct breakpoint *breakpoint, struct context *context, struct module *module,
                        const struct plan *plan);
    void *user; /* borrowed until the probe is removed */
};

/* It owns all that it points to, but for its provider. */
struct probe {
    struct breakpoint breakpoint; /* first, so that a pointer to one is a pointer to the other */
    struct probe_request request;
    struct probe_spec *spec; /* NULL for a probe at an address */
    struct {
        uint64_t context_id, address;
    } place; /* of that */
    struct provider *provider;
    uint64_t serial;          /* never used again, whereas a breakpoint that is changed keeps its id */
    uint32_t index;           /* in shared_state.probes */
    GPtrArray *installations; /* struct installation, retired ones included */
    bool was_installed, was_attached;
    char *path;                /* a MODULE that is a path, made absolute */
    struct binary *named_file; /* the file at that path, if there is one */
    GPtrArray *searched;       /* the binaries in which it found nothing, until it resolves */
    GError *refusal;           /* why something that matched has no sites; not reported yet */
    GStrv missing_names;       /* of globals that it named in vain, which a library may yet bring; or NULL */
    bool is_detached;          /* for firing too often, or at the end */
    bool has_missed_process;   /* one ran unseen, so it is no error if nothing ever matches */
    bool is_hopeless;          /* and has been reported as such */
};

struct probe *probe_create(uint64_t id, uint32_t index, const struct probe_request *request);

/* Its installations must have been destroyed. */
void probe_destroy(struct probe *probe);

static inline bool probe_keeps_totals(const struct probe *probe)
{
    return (probe->request.action == BREAKPOINT_COUNT || probe->request.action == BREAKPOINT_HISTOGRAM) &&
           probe->request.plan.span != SPAN_END;
}

/* Whether an expression of it has no value but at the end of a call. */
static inline bool probe_awaits_end(const struct probe *probe)
{
    return (probe->spec && probe->spec->condition && expr_awaits_end(probe->spec->condition, false)) ||
           question_awaits_end(probe->request.plan.question, false);
}

/* Records that the probe has these sites in a context, and tells its owner. */
void probe_note_resolved(struct probe *probe, struct context *context, struct module *module, const struct plan *plan);

/* Takes over the error, and keeps the first. */
void probe_note_refusal(struct probe *probe, GError *error);

/* Sets the error for a probe that has matched nothing, with the nearest names. Returns false. */
bool probe_explain_absence(const struct probe *probe, GError **error);
