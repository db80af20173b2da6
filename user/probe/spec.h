/* A probe as the user typed it. */
#pragma once

#include "expr/expr.h"

enum probe_kind {
    PROBE_FUNCTION,
    PROBE_LINE,
    PROBE_USDT,
    /* These have no module, and all that follows their prefix is the name. */
    PROBE_JIT,
    PROBE_PYTHON,
    PROBE_WATCH,
    PROBE_ACCESS_WATCH,
    PROBE_SYSTEM_CALL,
    PROBE_SIGNAL,
    PROBE_TRACEPOINT,
};

static inline bool probe_kind_has_returns(enum probe_kind kind)
{
    return kind == PROBE_FUNCTION || kind == PROBE_SYSTEM_CALL;
}

struct probe_spec {
    enum probe_kind kind;
    char *text;   /* without the condition */
    char *module; /* NULL: every module */
    char *name;   /* a function or a USDT probe, either of which may be a glob; or a source file */
    char *provider;
    uint32_t line;
    struct expr *condition; /* or NULL */
};

struct probe_spec *probe_spec_parse(const char *text, GError **error);
void probe_spec_destroy(struct probe_spec *spec);
DEFINE_AUTO(probe_spec, probe_spec_destroy)

/* Whether MODULE is a path. The engine then compares files, not names. */
bool probe_spec_names_path(const struct probe_spec *spec);

/* Whether MODULE, left out or a file name, soname or short name ("libc"), covers this binary. The link may be NULL. */
bool probe_spec_covers(const struct probe_spec *spec, struct binary *binary, const char *link_name);
