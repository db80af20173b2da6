/*
 * Samples merged by the names of their frames: what the top table, folded stacks and the flame graph all show.
 * It has a weight for each of two sides, so that it can hold two profiles to compare. A sample costs one look-up if
 * its stack has been seen, and one for each frame if not. A run of frames in which no stacks part or end shares one
 * node, so that deep stacks that all differ take four bytes a frame.
 */
#pragma once

#include "base/cleanup.h"
#include "events/event.h"
#include "output/measure.h"

enum side {
    SIDE_NEW, /* the only one, unless two profiles are compared */
    SIDE_OLD,
    SIDE_COUNT,
};

/* What frames are merged by. Its strings are printable. */
struct call_label {
    uint32_t id; /* from 0, without gaps */
    enum frame_kind kind;
    enum frame_language language;
    bool inlined;
    bool is_at_home_in_file;
    bool is_thread; /* not a frame, but the command or thread that a stack belongs to */
    const char *name;
    const char *home;   /* its module, or for managed code its source file's path; empty in a tree without modules */
    const char *module; /* what is shown of that; once the tree is finished, no two files have the same */
    const char *file;   /* the source file; empty if unknown, or if its frames name several */
    bool has_several_files;
};

struct call_node {
    const struct call_label *label; /* NULL in the root */
    uint64_t self[SIDE_COUNT], total[SIDE_COUNT];
    uint64_t charged[SIDE_COUNT]; /* what a table lists as the function's own: see measure_charged_frame() */
    struct call_node *payer;      /* the node that is charged with this one's `self`: itself, or one on the way to it */
    struct call_node *parent, *first_child, *next_sibling; /* the tree's */
    /* The ids of the labels between the parent's and this one, outermost first. A walk shows each as a node. */
    const uint32_t *lead;
    uint32_t lead_length;
    uint32_t id; /* from 1, without gaps; 0 in the root, and in what a walk shows of a lead */
};

struct call_tree_options {
    bool with_commands; /* stacks hang from their command's name */
    bool by_thread;     /* or from their thread */
    bool with_modules;  /* functions of one name in two modules stay apart */
    bool folds;         /* it is for people: see stack_folds_away() and measure_charged_frame() */
    bool with_inlining; /* so do a function and its inlined copies */
    bool is_inverted;   /* the innermost frame hangs from the root, and the command comes last */
    /* If set, a stack begins at its first frame of this function, and one without it ends at the root. Borrowed. */
    const char *from_function;
};

struct call_tree *call_tree_create(const struct call_tree_options *options);
void call_tree_destroy(struct call_tree *tree);
DEFINE_AUTO(call_tree, call_tree_destroy)

/* Takes what matters to it from any event. For a sample it gives the node that got its weight, and otherwise NULL. */
const struct call_node *call_tree_add(struct call_tree *tree, enum side side, const struct event *event);

/* Sums the totals, orders children by name, and gives the root. Nothing is added after this. */
const struct call_node *call_tree_finish(struct call_tree *tree);

/* Of the last EVENT_START; the strings are printable. */
const struct measure *call_tree_measure(const struct call_tree *tree);
const char *call_tree_command_line(const struct call_tree *tree);

const struct call_tree_options *call_tree_options(const struct call_tree *tree);

/* Of struct call_label, by id. The tree's. */
const GPtrArray *call_tree_labels(const struct call_tree *tree);

/* Of the labels that a node stands for: its lead, and then its own. */
const struct call_label *call_tree_label_at(const struct call_tree *tree, const struct call_node *node, size_t index);

/* A new array of a node's children, the heaviest first. */
GPtrArray *call_node_children(const struct call_node *node);

/* A new array of what gets a table of its own: each thread's node, the busiest first, or else the root. */
GPtrArray *call_tree_threads(const struct call_tree *tree, const struct call_node *root);

typedef void call_visitor(const struct call_node *node, void *data);

/* Depth first through every frame below `root`, without recursion. A visitor may read a node's label and weights. */
void call_tree_walk(const struct call_tree *tree, const struct call_node *root, call_visitor *enter,
                    call_visitor *leave, void *data);
