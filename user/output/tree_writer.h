/* The formats that gather every sample into a call tree, and draw it at the end. */
#pragma once

#include "output/call_tree.h"
#include "output/writer.h"

/* Finishes the tree, and writes it. With `is_diff` it shows how SIDE_NEW differs from SIDE_OLD. */
typedef void tree_renderer(struct call_tree *tree, bool is_diff, struct output_file *file);

tree_renderer top_render;
tree_renderer folded_render;
tree_renderer flame_graph_render;
