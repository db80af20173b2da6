/* C expressions over a program's own names: parsed once, then typed and compiled for each site. */
#pragma once

#include "base/error.h"
#include "expr/binder.h"
#include "expr/program.h"
#include "symbols/variable.h"

/* Errors here are STATUS_INVALID_ARGUMENT, and go on with "\n  TEXT\n  ^" to show the place. */
struct expr *expr_parse(const char *text, GError **error);
void expr_destroy(struct expr *expr);
DEFINE_AUTO(expr, expr_destroy)

/* The first of a list "[NAME=]EXPR,...". Moves `*text` to the next, or makes it NULL after the last. */
struct expr *expr_parse_item(const char **text, GError **error);

/* That NAME, or else its text. */
const char *expr_label(const struct expr *expr);

/* Whether it can be computed only at a call's end: it names `retval` or `duration`, or `errno` where there is an end.
 */
bool expr_awaits_end(const struct expr *expr, bool has_end);

bool expr_is_duration(const struct expr *expr);

/* What names mean at a site. Beyond these: argN, pid, tid, comm, and the binary's enumerators and globals. */
struct expr_scope {
    struct binary *binary; /* may be NULL */
    uint64_t address;      /* the site's, which the program counter holds */
    struct variables variables;
    struct binder *binder;         /* for the names of other modules; may be NULL */
    const char *function;          /* may be NULL */
    struct program return_address; /* empty if unknown */
    struct variable error;         /* what errno is, if not the C library's; else without a type */
    /* Since the place that the user asked for, whose registers $rip and $rsp are. */
    uint64_t moved_by;
    int64_t stack_change;
};

/* What the expressions of one site carry from a call to its end. */
struct keeping {
    GArray *saves; /* the code that runs at the call */
    unsigned slots;
    struct variables results;
    bool is_span;
};

/* A condition or a weight. Fails with STATUS_UNAVAILABLE if it is well formed but needs a value that is not there. */
bool expr_compile(const struct expr *expr, const struct expr_scope *scope, struct arena *arena, struct program *out,
                  GError **error);

/*
 * A condition that needs the return. `at_entry` refuses what it already can. `at_exit` holds for every exit: it reads
 * only what is saved at the call, the duration, errno and the results.
 */
bool expr_compile_split(const struct expr *expr, const struct expr_scope *entry, struct keeping *keeping,
                        struct arena *arena, struct program *at_entry, struct program *at_exit, GError **error);

/* The type of an expression, which is not evaluated; or NULL. For "sizeof(TYPE)" and a type's bare name, that type. */
const struct type *expr_type(const struct expr *expr, const struct expr_scope *scope, struct arena *arena,
                             GError **error);
