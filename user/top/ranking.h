/* The rows that a window gives for one question: which functions are hottest, or who calls one of them. */
#pragma once

#include "top/window.h"

enum grouping {
    GROUP_BY_FUNCTION,
    GROUP_BY_PROCESS, /* a function has a row for each process */
    GROUP_BY_CGROUP,
    GROUPING_COUNT,
};

enum ordering {
    ORDER_BY_SELF,
    ORDER_BY_TOTAL,
    ORDER_BY_NAME,
    ORDERING_COUNT,
};

/* Each ends with a NULL. */
extern const char *const grouping_names[], *const ordering_names[];

/* What a row is about. The strings are printable. */
struct subject {
    const char *group;           /* the process or the cgroup; empty with GROUP_BY_FUNCTION */
    const char *home, *function; /* as in struct call_label */
    enum frame_kind kind;
    enum frame_language language;
};

/* One allocation, which g_free() releases. */
struct subject *subject_copy(const struct subject *subject);
bool subject_equal(const struct subject *a, const struct subject *b);

struct ranking_query {
    enum grouping grouping;
    enum ordering ordering;
    const char *filter; /* keeps the rows that have this text, in either case; may be NULL */
    /*
     * NULL or empty for all functions. Otherwise struct subject: a function, one of its callers, one of that one's and
     * so on. The rows are then the callers of the last, with what the first has spent when its innermost call was made
     * in that way.
     */
    const GPtrArray *chain;
};

struct ranked_row {
    struct subject subject;
    const char *module; /* what is shown of the subject's home */
    uint64_t self, total;
    bool is_at_home_in_file;
    bool is_root;  /* it stands for the stacks that have no further caller */
    unsigned open; /* ranking.c's own */
};

/* It borrows from the window. */
struct ranking {
    GPtrArray *rows; /* struct ranked_row, in order */
    const struct measure *measure;
    uint64_t whole; /* the weight of the window, whatever the query */
    uint64_t from_ns, to_ns, lost, incomplete;
    enum grouping grouping;
    GStringChunk *groups;
};

struct ranking *ranking_create(const GPtrArray *window, const struct ranking_query *query);
void ranking_destroy(struct ranking *ranking);
DEFINE_AUTO(ranking, ranking_destroy)
