/*
 * Samples merged by the names of their frames: what the top table, folded stacks and the flame graph all show.
 * It has a weight for each of two sides, so that it can hold two profiles to compare. A sample costs one look-up if
 * its stack has been seen, and one for each frame if not. A run of frames in which no stacks part or end shares one
 * node, so that deep stacks that all differ take four bytes a frame.
 */
#pragma once

#include "base/cleanup.h"
#include "events/event.h"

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
    bool is_thread; /* not a frame, but the command or thread that a stack belongs to */
    const char *name;
    const char *module; /* empty in a tree without modules */
};

struct call_node {
    const struct call_label *label; /* NULL in the root */
    uint64_t self[SIDE_COUNT], total[SIDE_COUNT];
    struct call_node *parent, *first_child, *next_sibling; /* the tree's */
    /* The ids of the labels between the parent's and this one, outermost first. A walk shows each as a node. */
    const uint32_t *lead;
    uint32_t lead_length;
};

struct call_tree_options {
    bool with_commands; /* stacks hang from their command's name */
    bool by_thread;     /* or from their thread */
    bool with_modules;  /* functions of one name in two modules stay apart */
    bool folds;         /* see stack_folds_away() */
    bool with_inlining; /* so do a function and its inlined copies */
};

struct call_tree *call_tree_create(const struct call_tree_options *options);
void call_tree_destroy(struct call_tree *tree);
DEFINE_AUTO(call_tree, call_tree_destroy)

/* Takes what matters to it from any event. */
void call_tree_add(struct call_tree *tree, enum side side, const struct event *event);

/* Sums the totals, orders children by name, and gives the root. Nothing is added after this. */
const struct call_node *call_tree_finish(struct call_tree *tree);

/* Of the last EVENT_START; the strings are printable. */
const char *call_tree_unit(const struct call_tree *tree);
const char *call_tree_command_line(const struct call_tree *tree);

typedef void call_visitor(const struct call_node *node, void *data);

/* Depth first through every frame below `root`, without recursion. A visitor may read a node's label and weights. */
void call_tree_walk(const struct call_tree *tree, const struct call_node *root, call_visitor *enter,
                    call_visitor *leave, void *data);

/* A node's or a function's part of a whole, in percent. */
static inline double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * part / whole : 0;
}
