/*
 * Call trees as text: the callers and the callees of one function, or the whole profile from its leaves. A line
 * continues the line above it, and is indented only where stacks part, so that deep stacks stay on the screen.
 */
#include <inttypes.h>

#include "output/call_tree.h"
#include "output/function_match.h"
#include "output/text.h"
#include "output/writer.h"

enum {
    SHORTEST_FOLD = 3
};

struct callers_writer {
    struct writer writer;
    struct view_options view;
    struct call_tree *callers;
    struct call_tree *callees; /* NULL unless a function was named */
};

enum joint {
    JOINT_ROOT,
    JOINT_ONLY, /* the only branch that is shown of the line above */
    JOINT_MIDDLE,
    JOINT_LAST,
};

struct branch {
    const struct call_node *node;
    enum joint joint;
    size_t indent_size;
};

struct tail {
    size_t length, omitted;
    const struct call_label *last;
};

struct printer {
    const struct call_tree *tree;
    struct output_file *file;
    const char *arrow;
    uint64_t whole;
    double least_weight;
    int width;
    GString *indent;
    GArray *pending; /* of struct branch; the last is printed next */
    uint64_t omitted;
};

static bool is_shown(const struct printer *printer, const struct call_node *node)
{
    return node->total[SIDE_NEW] >= printer->least_weight;
}

static void schedule_children(struct printer *printer, const struct call_node *node, bool are_roots)
{
    g_autoptr(GPtrArray) children = call_node_children(node);
    size_t shown = 0;
    while (shown < children->len && is_shown(printer, children->pdata[shown]))
        shown++;
    printer->omitted += children->len - shown;
    for (size_t i = shown; i--;) {
        enum joint joint = shown == 1 ? JOINT_ONLY : i == shown - 1 ? JOINT_LAST : JOINT_MIDDLE;
        struct branch branch = {children->pdata[i], are_roots ? JOINT_ROOT : joint, printer->indent->len};
        g_array_append_val(printer->pending, branch);
    }
}

/* The rest of a branch from the label at `index` on. It is empty unless it is all native, and does not fork. */
static struct tail native_tail(const struct printer *printer, const struct call_node *node, size_t index)
{
    struct tail tail = {0};
    for (; node; index = 0) {
        for (; index <= node->lead_length; index++, tail.length++) {
            tail.last = call_tree_label_at(printer->tree, node, index);
            if (tail.last->language)
                return (struct tail){0};
        }
        const struct call_node *only = NULL;
        for (const struct call_node *child = node->first_child; child; child = child->next_sibling) {
            if (!is_shown(printer, child))
                tail.omitted++;
            else if (only)
                return (struct tail){0};
            else
                only = child;
        }
        node = only;
    }
    return tail;
}

/* The frames that start an interpreter would end every branch of callers, so they share a line. */
static bool fold_runtime_start(struct printer *printer, const struct call_node *node, size_t index, const char *joint)
{
    const struct call_tree_options *shape = call_tree_options(printer->tree);
    if (!shape->folds || !shape->is_inverted || !call_tree_label_at(printer->tree, node, index)->language)
        return false;
    struct tail tail = native_tail(printer, node, index + 1);
    if (tail.length < SHORTEST_FOLD)
        return false;
    printer->omitted += tail.omitted;
    GString *out = printer->file->buffer;
    append_spaces(out, strlen("100.00%    ") + printer->width);
    g_string_append_printf(out, "%s%s%s%zu native frames, out to %s\n", printer->indent->str, joint, printer->arrow,
                           tail.length, tail.last->name);
    return true;
}

static void print_branch(struct printer *printer, struct branch branch)
{
    static const struct {
        const char *first, *below;
    } lines[] = {
        [JOINT_ROOT] = {"", ""}, [JOINT_ONLY] = {"", ""}, [JOINT_MIDDLE] = {"├ ", "│ "}, [JOINT_LAST] = {"└ ", "  "}};
    GString *out = printer->file->buffer;
    g_string_truncate(printer->indent, branch.indent_size);
    for (size_t i = 0; i <= branch.node->lead_length; i++) {
        const struct call_label *label = call_tree_label_at(printer->tree, branch.node, i);
        measure_append_share(out, call_tree_measure(printer->tree), branch.node->total[SIDE_NEW], printer->whole,
                             printer->width);
        append(out, printer->indent->str);
        append(out, i ? lines[branch.joint].below : lines[branch.joint].first);
        append(out, i || branch.joint != JOINT_ROOT ? printer->arrow : "");
        text_append_function(out, label->name, label->kind, printer->file->colour);
        if (!i && branch.joint == JOINT_ROOT && *label->module)
            g_string_append_printf(out, "  (%s)", label->module);
        append(out, "\n");
        output_file_spill(printer->file);
        if (fold_runtime_start(printer, branch.node, i, lines[branch.joint].below))
            return;
    }
    append(printer->indent, lines[branch.joint].below);
    schedule_children(printer, branch.node, false);
}

static void print_heading(const struct printer *printer, const struct call_node *root, const char *function)
{
    GString *out = printer->file->buffer;
    const struct measure *measure = call_tree_measure(printer->tree);
    append(out, "# ");
    if (root->label)
        g_string_append_printf(out, "%s: ", root->label->name);
    if (function) {
        append(out, call_tree_options(printer->tree)->is_inverted ? "callers of " : "callees of ");
        text_append_printable(out, function, -1);
        append(out, ": ");
        measure_append(out, measure, printer->whole - root->self[SIDE_NEW]);
        append(out, " of ");
    }
    measure_append_with_unit(out, measure, printer->whole);
    append(out, function ? "\n" : ", from the innermost function to its callers\n");
    text_set_style(out, STYLE_BOLD, printer->file->colour);
    g_string_append_printf(out, " SHARE%%  %*s  FUNCTION", printer->width, "SHARE");
    text_set_style(out, STYLE_PLAIN, printer->file->colour);
    append(out, "\n");
}

static void print_tree(const struct callers_writer *writer, const struct call_tree *tree, const struct call_node *root)
{
    g_autoptr(GString) indent = g_string_new(NULL);
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof(struct branch));
    uint64_t whole = root->total[SIDE_NEW];
    struct printer printer = {
        .tree = tree,
        .file = writer->writer.file,
        .arrow = tree == writer->callers ? "← " : "→ ",
        .whole = whole,
        .least_weight = (whole - root->self[SIDE_NEW]) * writer->view.least_percent / 100,
        .width = MAX(measure_width(call_tree_measure(tree), whole), (int)strlen("SHARE")),
        .indent = indent,
        .pending = pending,
    };
    print_heading(&printer, root, writer->view.callers);
    schedule_children(&printer, root, true);
    while (pending->len) {
        struct branch next = g_array_index(pending, struct branch, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        print_branch(&printer, next);
    }
    if (printer.omitted)
        g_string_append_printf(
            printer.file->buffer, "# %" PRIu64 " %s below %g%% of this tree left out; see --min-percent\n",
            printer.omitted, printer.omitted == 1 ? "branch" : "branches", writer->view.least_percent);
}

static void report_missing_function(const struct callers_writer *writer)
{
    const GPtrArray *labels = call_tree_labels(writer->callers);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < labels->len; i++) {
        const struct call_label *label = labels->pdata[i];
        if (!label->is_thread)
            g_ptr_array_add(names, (char *)label->name);
    }
    function_not_found(&writer->writer.file->failure, writer->view.callers, names);
}

/* Both trees have the same threads with the same weights, and so in the same order. */
static void print_trees(const struct callers_writer *writer)
{
    GString *out = writer->writer.file->buffer;
    g_autoptr(GPtrArray) upward = call_tree_threads(writer->callers, call_tree_finish(writer->callers));
    g_autoptr(GPtrArray) downward =
        writer->callees ? call_tree_threads(writer->callees, call_tree_finish(writer->callees)) : NULL;
    bool has_printed = false;
    for (size_t i = 0; i < upward->len; i++) {
        const struct call_node *root = upward->pdata[i];
        if (downward && !root->first_child)
            continue;
        append(out, has_printed ? "\n" : "");
        has_printed = true;
        print_tree(writer, writer->callers, root);
        if (downward) {
            append(out, "\n");
            print_tree(writer, writer->callees, downward->pdata[i]);
        }
    }
    if (!has_printed)
        report_missing_function(writer);
}

static void write_event(struct writer *base, const struct event *event)
{
    struct callers_writer *writer = (struct callers_writer *)base;
    call_tree_add(writer->callers, SIDE_NEW, event);
    if (writer->callees)
        call_tree_add(writer->callees, SIDE_NEW, event);
    if (event->kind == EVENT_SUMMARY)
        print_trees(writer);
}

static void destroy(struct writer *base)
{
    struct callers_writer *writer = (struct callers_writer *)base;
    call_tree_destroy(writer->callers);
    g_clear_pointer(&writer->callees, call_tree_destroy);
    g_free(writer);
}

struct writer *callers_writer_create(const struct output_options *options)
{
    struct call_tree_options shape = {
        .by_thread = options->by_thread,
        .with_modules = true,
        .folds = !options->all_frames,
        .from_function = options->view.callers,
    };
    struct callers_writer *writer = g_new(struct callers_writer, 1);
    *writer = (struct callers_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .view = options->view,
        .callees = options->view.callers ? call_tree_create(&shape) : NULL,
    };
    shape.is_inverted = true;
    writer->callers = call_tree_create(&shape);
    return &writer->writer;
}
