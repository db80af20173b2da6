/* An entry site before it joins the plan, and the programs that it gets for its place. */
#pragma once

#include "probe/planner.h"

struct draft {
    const char *name;
    struct site site;
    struct variables variables;
    struct variables results;
    bool is_entry;        /* of a function, and not a point within one */
    bool has_errors;      /* it is a system call */
    int32_t stack_change; /* since its origin */
    struct answer answer;
};

/* Compiles the condition, the weight and the question for the draft's address and variables. */
bool draft_compile(const struct planner *planner, struct draft *draft, GError **error);

/* What must be intact wherever its probe goes. */
struct program_inputs draft_inputs(const struct planner *planner, const struct draft *draft);

/* Gives its site the values that a call and its end show, and the programs that fetch them. */
void draft_add_values(const struct planner *planner, struct draft *draft);
