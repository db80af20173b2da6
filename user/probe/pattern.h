/* The FUNCTION of a probe: a name or a glob, and for C++ perhaps the parameters that pick an overload. */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"

struct pattern {
    char *name; /* without the parameters */
    char *glob; /* the same, with the stars and brackets that stand for themselves escaped */
    bool has_wildcard;
    char *parameters; /* in one spelling; or NULL */
    char *needle;     /* what a mangled name must hold to be worth demangling */
};

struct pattern *pattern_create(const char *typed);
void pattern_destroy(struct pattern *pattern);
DEFINE_AUTO(pattern, pattern_destroy)

/* Leaves the parameters aside. Template arguments need not be spelled out. */
bool pattern_matches(const struct pattern *pattern, const char *bare_name);

/* What to call the symbol if it matches, else NULL. Caller frees. */
char *pattern_label(const struct pattern *pattern, const char *linker_name);
