/* One self-contained SVG. It is whole as a picture; where scripts run, flame_graph.js adds zoom and search. */
#include <inttypes.h>
#include <math.h>

#include "output/append.h"
#include "output/tree_writer.h"

__asm__(".pushsection .rodata\n"
        "flame_graph_script: .incbin \"user/output/flame_graph.js\"\n"
        ".byte 0\n"
        ".popsection");
extern const char flame_graph_script[];

enum {
    IMAGE_WIDTH = 1200,
    ROW_HEIGHT = 17,
    HEADING_HEIGHT = 58,
    FOOTER_HEIGHT = 28,
    LABEL_PADDING = 3,
    LONGEST_TITLE = 100,
    /* A deeper graph hangs from the top, or all that a window showed at first would be the tip of one flame. */
    DEEPEST_UPRIGHT = 60,
    /* A frame below this fraction of the whole is left out, which bounds the file however long the recording. */
    NARROWEST_FRACTION = 20000,
};

#define CHARACTER_WIDTH 7.3
#define FRAMES_WIDTH (IMAGE_WIDTH * 0.98)

struct colour {
    int hue, saturation, lightness;
};

struct legend_entry {
    const char *name;
    struct colour colour;
};

enum {
    LEGEND_INLINED = FRAME_TRUNCATED + 1
};

static const struct legend_entry kinds[] = {
    [FRAME_NATIVE] = {"native", {26, 90, 66}},    [FRAME_KERNEL] = {"kernel", {212, 75, 72}},
    [FRAME_JIT] = {"JIT", {125, 52, 62}},         [FRAME_TRUNCATED] = {"truncated", {0, 0, 68}},
    [LEGEND_INLINED] = {"inlined", {48, 90, 70}},
};
static const struct legend_entry changes[] = {{"more", {0, 90, 62}}, {"less", {220, 90, 62}}};
static const struct colour neutral = {0, 0, 88};

struct graph {
    struct output_file *file;
    const struct call_node *root;
    const char *unit;
    bool is_diff;
    unsigned depth, deepest;
    uint64_t start; /* the weight that lies left of the next frame */
    uint64_t omitted;
    double largest_change;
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

static void measure(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    graph->depth++;
    if (is_shown(graph, node)) {
        graph->deepest = MAX(graph->deepest, graph->depth);
        graph->largest_change = MAX(graph->largest_change, fabs(self_change(graph, node)));
    } else if (node->total[SIDE_NEW]) {
        graph->omitted++;
    }
}

static void leave(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    graph->depth--;
    graph->start += node->self[SIDE_NEW];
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
    /* Shades tell neighbours apart, and a function has the same one in every graph. */
    struct colour colour = kinds[label->inlined && label->kind == FRAME_NATIVE ? LEGEND_INLINED : label->kind].colour;
    guint hash = g_str_hash(label->name) * 2654435761u;
    colour.hue += (int)(hash >> 28) - 8;
    colour.lightness += (int)(hash >> 20 & 7) - 3;
    return colour;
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

static void append_tooltip(const struct graph *graph, const struct call_node *node, const char *name)
{
    GString *out = graph->file->buffer;
    append(out, "<title>");
    append_escaped(out, name);
    g_string_append_printf(out, " (%" PRIu64 " ", node->total[SIDE_NEW]);
    append_escaped(out, graph->unit);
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

static void draw_frame(const struct graph *graph, const struct call_node *node)
{
    GString *out = graph->file->buffer;
    const char *name = node->label ? node->label->name : "all";
    double x = percent_of(graph->start, graph->root->total[SIDE_NEW]);
    double width = node->label ? share(graph, node->total, SIDE_NEW) : 100;
    unsigned y = (graph->deepest > DEEPEST_UPRIGHT ? graph->depth : graph->deepest - graph->depth) * ROW_HEIGHT;
    append(out, "<g data-name=\"");
    append_escaped(out, name);
    g_string_append_printf(out, "\" data-start=\"%" PRIu64 "\" data-weight=\"%" PRIu64 "\">", graph->start,
                           node->total[SIDE_NEW]);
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

static void draw(const struct call_node *node, void *data)
{
    struct graph *graph = data;
    graph->depth++;
    if (is_shown(graph, node))
        draw_frame(graph, node);
}

static void draw_legend(const struct graph *graph)
{
    GString *out = graph->file->buffer;
    const struct legend_entry *entries = graph->is_diff ? changes : kinds;
    size_t count = graph->is_diff ? G_N_ELEMENTS(changes) : G_N_ELEMENTS(kinds);
    append(out, "<text x=\"1%\" y=\"46\">");
    for (size_t i = 0; i < count; i++) {
        append(out, "<tspan");
        append_fill(out, entries[i].colour);
        g_string_append_printf(out, ">██</tspan> %s ", entries[i].name);
    }
    g_string_append_printf(out, "| %" PRIu64 " ", graph->root->total[SIDE_NEW]);
    append_escaped(out, graph->unit);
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
                "<text id=\"reset\" x=\"99%\" dx=\"-220\" y=\"46\" class=\"hidden\">Reset zoom</text>\n"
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
                                ".paper{fill:#fff}.hidden{display:none}.caller{opacity:.55}.match rect{fill:#e6f}\n";
    GString *out = file->buffer;
    struct graph graph = {
        .file = file, .root = call_tree_finish(tree), .unit = call_tree_unit(tree), .is_diff = is_diff};
    call_tree_walk(tree, graph.root, measure, leave, &graph);
    graph.start = 0;
    unsigned frames_height = (graph.deepest + 1) * ROW_HEIGHT, footer_y = HEADING_HEIGHT + frames_height;
    g_string_append_printf(out,
                           "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                           "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\">\n"
                           "<style>\n%s</style>\n<rect width=\"100%%\" height=\"100%%\" class=\"paper\"/>\n"
                           "<svg id=\"frames\" x=\"1%%\" y=\"%d\" width=\"98%%\" height=\"%u\">\n",
                           IMAGE_WIDTH, footer_y + FOOTER_HEIGHT, style, HEADING_HEIGHT, frames_height);
    draw_frame(&graph, graph.root);
    call_tree_walk(tree, graph.root, draw, leave, &graph);
    append(out, "</svg>\n");
    draw_heading(&graph, call_tree_command_line(tree));
    g_string_append_printf(out,
                           "<g id=\"footer\"><rect y=\"%u\" width=\"100%%\" height=\"%d\" class=\"paper\"/>"
                           "<text id=\"details\" x=\"1%%\" y=\"%u\"/></g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n",
                           footer_y, FOOTER_HEIGHT, footer_y + ROW_HEIGHT, flame_graph_script);
}
