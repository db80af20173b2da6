/* One self-contained SVG. It is whole as a picture; where scripts run, page/svg.js adds zoom and search. */
#include <inttypes.h>
#include <math.h>

#include "output/append.h"
#include "output/assets.h"
#include "output/palette.h"
#include "output/tree_writer.h"
#include "output/trunk.h"

enum {
    IMAGE_WIDTH = 1200,
    ROW_HEIGHT = 17,
    HEADING_HEIGHT = 58,
    FOOTER_HEIGHT = 28,
    LABEL_PADDING = 3,
    LONGEST_TITLE = 100,
    /* In a graph whose trunks are folded: the commands stand on the root, and the outermost frames on them. */
    COMMAND_DEPTH = 1,
    ENTRY_DEPTH = 2,
    /* A deeper graph hangs from the top, or all that a window showed at first would be the tip of one flame. */
    DEEPEST_UPRIGHT = 45,
    /* A frame below this fraction of the whole is left out, which bounds the file however long the recording. */
    NARROWEST_FRACTION = 20000,
};

#define CHARACTER_WIDTH 7.3
#define FRAMES_WIDTH (IMAGE_WIDTH * 0.98)

static const struct swatch changes[] = {{"more", {0, 90, 62}}, {"less", {220, 90, 62}}};
static const struct colour neutral = {0, 0, 88};

struct graph {
    struct output_file *file;
    const struct call_tree *tree;
    const struct call_node *root;
    bool is_diff, folds_trunks;

    /* Where a walk is. */
    unsigned depth;
    uint64_t start; /* the weight that lies left of the next frame */
    const struct call_node *next_entry;
    struct trunk trunk;     /* of the entry on the way here */
    unsigned folded_frames; /* on the way here, this one included */

    /* What the first walk finds. */
    unsigned last_row;
    uint64_t omitted;
    double largest_change;
    bool has_family[FAMILY_COUNT];
};

static bool is_shown(const struct graph *graph, const struct call_node *node)
{
    return node->total[SIDE_NEW] > graph->root->total[SIDE_NEW] / NARROWEST_FRACTION;
}

static double share(const struct graph *graph, const uint64_t *weights, enum side side)
{
    return percent_of(weights[side], graph->root->total[side]);
}

static double self_change(const struct graph *graph, const struct call_node *node)
{
    return share(graph, node->self, SIDE_NEW) - share(graph, node->self, SIDE_OLD);
}

/* A walk shows copies of some nodes, so the tree's own are followed alongside it, to find the trunk of each entry. */
static void descend(struct graph *graph, const struct call_node *node)
{
    graph->depth++;
    if (!graph->folds_trunks)
        return;
    if (graph->depth == COMMAND_DEPTH) {
        graph->next_entry = node->first_child;
        return;
    }
    if (graph->depth == ENTRY_DEPTH) {
        graph->trunk = trunk_find(graph->tree, graph->next_entry);
        graph->next_entry = graph->next_entry->next_sibling;
    }
    graph->folded_frames += trunk_holds(&graph->trunk, graph->depth - ENTRY_DEPTH, node->total[SIDE_NEW]);
}

static bool is_folded(const struct graph *graph)
{
    return graph->folded_frames && graph->depth < ENTRY_DEPTH + graph->folded_frames;
}

static unsigned row_of(const struct graph *graph)
{
    return graph->folded_frames ? graph->depth - graph->folded_frames + 1 : graph->depth;
}

static void leave(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    graph->folded_frames -= is_folded(graph);
    graph->depth--;
    graph->start += node->self[SIDE_NEW];
}

static void walk(struct graph *graph, call_visitor *enter)
{
    call_tree_walk(graph->tree, graph->root, enter, leave, graph);
    graph->start = 0;
}

static void survey(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    descend(graph, node);
    if (is_shown(graph, node)) {
        graph->last_row = MAX(graph->last_row, row_of(graph));
        graph->largest_change = MAX(graph->largest_change, fabs(self_change(graph, node)));
        graph->has_family[palette_family(node->label)] = true;
    } else if (node->total[SIDE_NEW]) {
        graph->omitted++;
    }
}

static bool hangs(const struct graph *graph)
{
    return graph->last_row > DEEPEST_UPRIGHT || call_tree_options(graph->tree)->is_inverted;
}

static struct colour colour_of(const struct graph *graph, const struct call_node *node)
{
    const struct call_label *label = node->label;
    if (!label || label->is_thread || (graph->is_diff && self_change(graph, node) == 0))
        return neutral;
    if (graph->is_diff) {
        double change = self_change(graph, node) / graph->largest_change;
        struct colour colour = changes[change < 0].colour;
        colour.lightness += (1 - fabs(change)) * (94 - colour.lightness);
        return colour;
    }
    return palette_colour(label);
}

static void append_fill(GString *out, struct colour colour)
{
    g_string_append_printf(out, " fill=\"hsl(%d,%d%%,%d%%)\"", colour.hue, colour.saturation, colour.lightness);
}

/* `text` is printable. It ends in an ellipsis if it has more than `room` characters. */
static void append_fitted(GString *out, const char *text, long room)
{
    bool is_cut = g_utf8_strlen(text, -1) > room;
    g_autofree char *escaped =
        g_markup_escape_text(text, is_cut ? g_utf8_offset_to_pointer(text, room - 1) - text : -1);
    append(out, escaped);
    append(out, is_cut ? "…" : "");
}

static void append_escaped(GString *out, const char *text)
{
    append_fitted(out, text, G_MAXLONG);
}

static void append_amount(const struct graph *graph, uint64_t weight)
{
    g_autoptr(GString) amount = g_string_new(NULL);
    measure_append_with_unit(amount, call_tree_measure(graph->tree), weight);
    append_escaped(graph->file->buffer, amount->str);
}

static void append_tooltip(const struct graph *graph, const struct call_node *node, const char *name)
{
    GString *out = graph->file->buffer;
    append(out, "<title>");
    append_escaped(out, name);
    append(out, " (");
    append_amount(graph, node->total[SIDE_NEW]);
    g_string_append_printf(out, ", %.2f%%)", share(graph, node->total, SIDE_NEW));
    if (graph->is_diff)
        g_string_append_printf(out, " was %.2f%%, self %+.2f", share(graph, node->total, SIDE_OLD),
                               self_change(graph, node));
    if (node->label && *node->label->module) {
        append(out, node->label->inlined ? " inlined, in " : " in ");
        append_escaped(out, node->label->module);
    }
    append(out, "</title>");
}

/* `class` may be NULL. A frame has a row while the trunks are folded, and a depth for when they are not. */
static void draw_frame(const struct graph *graph, const struct call_node *node, const char *name, const char *class)
{
    GString *out = graph->file->buffer;
    double x = percent_of(graph->start, graph->root->total[SIDE_NEW]);
    double width = graph->depth ? share(graph, node->total, SIDE_NEW) : 100;
    unsigned y = (hangs(graph) ? row_of(graph) : graph->last_row - row_of(graph)) * ROW_HEIGHT;
    append(out, "<g data-name=\"");
    append_escaped(out, name);
    g_string_append_printf(out, "\" data-place=\"%" PRIu64 " %" PRIu64 " %u %u\"", graph->start, node->total[SIDE_NEW],
                           row_of(graph), graph->depth);
    if (class)
        g_string_append_printf(out, " class=\"%s\"", class);
    append(out, ">");
    append_tooltip(graph, node, name);
    g_string_append_printf(out, "<rect x=\"%.3f%%\" y=\"%u\" width=\"%.3f%%\" height=\"%d\"", x, y, width,
                           ROW_HEIGHT - 1);
    append_fill(out, colour_of(graph, node));
    g_string_append_printf(out, "/><text x=\"%.3f%%\" dx=\"%d\" y=\"%u\">", x, LABEL_PADDING, y + ROW_HEIGHT - 5);
    long room = (width / 100 * FRAMES_WIDTH - 2 * LABEL_PADDING) / CHARACTER_WIDTH;
    if (room >= 3)
        append_fitted(out, name, room);
    append(out, "</text></g>\n");
    output_file_spill(graph->file);
}

static void draw_fold(const struct graph *graph, const struct call_node *entry)
{
    const struct trunk *trunk = &graph->trunk;
    g_autofree char *name = g_strdup_printf("%u frames: %s … %s", trunk->length, trunk->first->name, trunk->last->name);
    draw_frame(graph, &(struct call_node){.total[SIDE_NEW] = entry->total[SIDE_NEW]}, name, "fold");
}

static void draw(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    descend(graph, node);
    if (!is_shown(graph, node))
        return;
    if (is_folded(graph) && graph->folded_frames == 1)
        draw_fold(graph, node);
    draw_frame(graph, node, node->label->name, is_folded(graph) ? "trunk hidden" : NULL);
}

static void draw_swatch(GString *out, const struct swatch *swatch)
{
    append(out, "<tspan");
    append_fill(out, swatch->colour);
    g_string_append_printf(out, ">██</tspan> %s ", swatch->name);
}

static void draw_legend(const struct graph *graph)
{
    GString *out = graph->file->buffer;
    append(out, "<text x=\"1%\" y=\"46\">");
    for (size_t i = 0; graph->is_diff && i < G_N_ELEMENTS(changes); i++)
        draw_swatch(out, &changes[i]);
    for (size_t i = 0; !graph->is_diff && i < FAMILY_THREAD; i++) {
        if (graph->has_family[i])
            draw_swatch(out, &family_swatches[i]);
    }
    append(out, "| ");
    append_amount(graph, graph->root->total[SIDE_NEW]);
    if (call_tree_options(graph->tree)->is_inverted)
        append(out, " | inverted");
    if (graph->omitted)
        g_string_append_printf(out, " | %" PRIu64 " frames too narrow to show", graph->omitted);
    append(out, "</text>\n");
}

static void draw_heading(const struct graph *graph, const char *title)
{
    GString *out = graph->file->buffer;
    g_string_append_printf(out,
                           "<g id=\"heading\"><rect width=\"100%%\" height=\"%d\" class=\"paper\"/>\n"
                           "<text x=\"1%%\" y=\"23\" id=\"title\">",
                           HEADING_HEIGHT - 2);
    append_fitted(out, *title ? title : "Flame graph", LONGEST_TITLE);
    append(out, "</text>\n");
    draw_legend(graph);
    append(out, "<text id=\"matched\" x=\"99%\" y=\"46\" text-anchor=\"end\"/>\n"
                "<text id=\"reset\" x=\"99%\" dx=\"-220\" y=\"46\" class=\"hidden\">Reset</text>\n"
                "<foreignObject id=\"search\" x=\"99%\" y=\"6\" width=\"220\" height=\"26\" "
                "transform=\"translate(-220)\"/></g>\n");
}

void flame_graph_render(struct call_tree *tree, bool is_diff, struct output_file *file)
{
    static const char style[] = "text{font:12px monospace;pointer-events:none}\n"
                                "input{font:12px monospace;width:100%;height:24px;box-sizing:border-box}\n"
                                "#title{font:bold 15px sans-serif}\n"
                                "#reset{fill:#05c;cursor:pointer;pointer-events:all}\n"
                                "#frames g{cursor:pointer}\n"
                                "#frames rect{stroke:#fff;stroke-width:.4}\n"
                                "#frames g:hover rect{stroke:#000;stroke-width:1}\n"
                                "#frames .fold rect{stroke:#888;stroke-width:1;stroke-dasharray:3 2}\n"
                                ".fold text{font-style:italic}\n"
                                ".paper{fill:#fff}.hidden{display:none}.caller{opacity:.55}\n"
                                "#frames.searching g:not(.match){opacity:.3}\n";
    GString *out = file->buffer;
    const struct call_tree_options *shape = call_tree_options(tree);
    struct graph graph = {
        .file = file,
        .tree = tree,
        .root = call_tree_finish(tree),
        .is_diff = is_diff,
        /* In a comparison, a folded frame could be the one that changed. */
        .folds_trunks = shape->folds && !shape->is_inverted && !is_diff,
    };
    walk(&graph, survey);
    unsigned frames_height = (graph.last_row + 1) * ROW_HEIGHT, footer_y = HEADING_HEIGHT + frames_height;
    g_string_append_printf(out,
                           "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                           "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\">\n"
                           "<style>\n%s</style>\n<rect width=\"100%%\" height=\"100%%\" class=\"paper\"/>\n"
                           "<svg id=\"frames\" x=\"1%%\" y=\"%d\" width=\"98%%\" height=\"%u\" data-hangs=\"%d\">\n",
                           IMAGE_WIDTH, footer_y + FOOTER_HEIGHT, style, HEADING_HEIGHT, frames_height, hangs(&graph));
    draw_frame(&graph, graph.root, "all", NULL);
    walk(&graph, draw);
    append(out, "</svg>\n");
    draw_heading(&graph, call_tree_command_line(tree));
    g_string_append_printf(out,
                           "<g id=\"footer\" transform=\"translate(0 %u)\"><rect width=\"100%%\" height=\"%d\" "
                           "class=\"paper\"/><text id=\"details\" x=\"1%%\" y=\"%d\"/></g>\n<script><![CDATA[\n",
                           footer_y, FOOTER_HEIGHT, ROW_HEIGHT);
    assets_append_svg_script(out);
    append(out, "]]></script>\n</svg>\n");
}
