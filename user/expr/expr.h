/* C expressions over a program's own names: parsed once, then typed and compiled for each site. */
#pragma once

#include "base/error.h"
#include "expr/program.h"
#include "symbols/variable.h"

/* Errors here are STATUS_INVALID_ARGUMENT, and go on with "\n  TEXT\n  ^" to show the place. */
struct expr *expr_parse(const char *text, GError **error);
void expr_destroy(struct expr *expr);
DEFINE_AUTO(expr, expr_destroy)

/* Whether it names `retval` or `duration`, and so can be decided only at the return. */
bool expr_needs_return(const struct expr *expr);

/* What names mean at a site. Beyond these: argN, pid, tid, comm, and the binary's enumerators and globals. */
struct expr_scope {
    struct binary *binary; /* may be NULL */
    uint64_t address;      /* the site's, which the program counter holds */
    struct variables variables;
};

/* A condition or a weight. Fails with STATUS_UNAVAILABLE if it is well formed but needs a value that is not there. */
bool expr_compile(const struct expr *expr, const struct expr_scope *scope, struct arena *arena, struct program *out,
                  GError **error);

/*
 * A condition that needs the return. `at_entry` refuses what it already can, and saves each part that depends on the
 * call. `at_exit` holds for every exit: it reads only those, the duration and the results.
 */
bool expr_compile_split(const struct expr *expr, const struct expr_scope *entry, struct variables results,
                        struct arena *arena, struct program *at_entry, struct program *at_exit, GError **error);
