#include "output/call_tree.h"

#include "base/text.h"
#include "output/append.h"
#include "output/function_match.h"
#include "output/pair_map.h"
#include "output/source_names.h"

struct call_tree {
    struct call_tree_options options;
    struct call_node root;
    GPtrArray *nodes; /* all but the root */
    struct arena arena;
    GStringChunk *strings;
    struct measure measure;
    const char *command_line;
    GPtrArray *labels_by_id;
    struct pair_map labels;   /* name and traits, home */
    struct pair_map children; /* parent, the child's first label */

    /* These two go by the source's ids, and are forgotten with them. */
    GPtrArray *frame_labels;
    struct pair_map stack_nodes; /* the label of the command or thread, stack */

    GString *text;
    GArray *path; /* label ids */
};

struct call_tree *call_tree_create(const struct call_tree_options *options)
{
    struct call_tree *tree = g_new(struct call_tree, 1);
    *tree = (struct call_tree){
        .options = *options,
        .nodes = g_ptr_array_new(),
        .strings = g_string_chunk_new(4096),
        .measure.unit = "",
        .command_line = "",
        .text = g_string_new(NULL),
        .labels_by_id = g_ptr_array_new(),
        .frame_labels = g_ptr_array_new(),
        .path = g_array_new(false, false, sizeof(uint32_t)),
    };
    return tree;
}

static void forget_stacks(struct call_tree *tree)
{
    g_ptr_array_set_size(tree->frame_labels, 0);
    pair_map_clear(&tree->stack_nodes);
}

void call_tree_destroy(struct call_tree *tree)
{
    forget_stacks(tree);
    pair_map_clear(&tree->labels);
    pair_map_clear(&tree->children);
    g_ptr_array_unref(tree->nodes);
    g_ptr_array_unref(tree->labels_by_id);
    g_ptr_array_unref(tree->frame_labels);
    g_array_unref(tree->path);
    g_string_chunk_free(tree->strings);
    g_string_free(tree->text, TRUE);
    arena_deinit(&tree->arena);
    g_free(tree);
}

/* Equal strings become one pointer. */
static const char *intern(struct call_tree *tree, const char *bytes)
{
    text_append_printable(g_string_truncate(tree->text, 0), bytes ? bytes : "", -1);
    return g_string_chunk_insert_const(tree->strings, tree->text->str);
}

static const struct call_label *intern_label(struct call_tree *tree, struct call_label label)
{
    unsigned traits = label.language << 4 | label.kind << 2 | label.inlined << 1 | label.is_thread;
    void **slot = pair_map_slot(&tree->labels, (uintptr_t)label.name << 8 | traits, (uintptr_t)label.home);
    if (!*slot) {
        label.id = tree->labels_by_id->len;
        *slot = arena_copy(&tree->arena, &label, sizeof label);
        g_ptr_array_add(tree->labels_by_id, *slot);
    }
    /* Two static functions can share a name and a module, and then neither's file may stand for both. */
    struct call_label *known = *slot;
    known->has_several_files |= *known->file && *label.file && known->file != label.file;
    known->file = known->has_several_files ? "" : *known->file ? known->file : label.file;
    return known;
}

/* The runtime is the module of all managed code, so it takes the source file to tell one `parse` from another. */
static void find_home(struct call_tree *tree, const struct frame *frame, struct call_label *label)
{
    bool with_modules = tree->options.with_modules;
    label->is_at_home_in_file = with_modules && frame->language && *label->file;
    label->home = label->is_at_home_in_file ? label->file : intern(tree, with_modules ? frame->module->name : "");
    label->module = label->home;
}

static void shorten_homes(struct call_tree *tree)
{
    struct call_label **labels = (struct call_label **)tree->labels_by_id->pdata;
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < tree->labels_by_id->len; i++) {
        if (labels[i]->is_at_home_in_file)
            g_hash_table_add(names, (char *)labels[i]->home);
    }
    source_names_tell_apart(names);
    for (size_t i = 0; i < tree->labels_by_id->len; i++) {
        if (labels[i]->is_at_home_in_file)
            labels[i]->module = g_hash_table_lookup(names, labels[i]->home);
    }
}

static const struct call_label *label_of_frame(struct call_tree *tree, const struct frame *frame)
{
    if (frame->id >= tree->frame_labels->len)
        g_ptr_array_set_size(tree->frame_labels, (int)frame->id + 1);
    void **slot = &tree->frame_labels->pdata[frame->id];
    if (!*slot) {
        struct call_label label = {
            .kind = frame->kind,
            .language = frame->language,
            /* A runtime inlines a function, or not, as it warms up. */
            .inlined = tree->options.with_inlining && frame->inlined && !frame->language,
            .name = intern(tree, *frame->function ? frame->function : "[unknown]"),
            .file = intern(tree, frame->file),
        };
        find_home(tree, frame, &label);
        *slot = (void *)intern_label(tree, label);
    }
    return *slot;
}

/* Of the labels that a node stands for: its lead, and then its own. */
static uint32_t label_id_at(const struct call_node *node, size_t index)
{
    return index < node->lead_length ? node->lead[index] : node->label->id;
}

/* `ids` must live as long as the tree. */
static struct call_node *add_node(struct call_tree *tree, struct call_node *parent, const uint32_t *ids, size_t count)
{
    struct call_node node = {
        .label = tree->labels_by_id->pdata[ids[count - 1]], .parent = parent, .lead = ids, .lead_length = count - 1};
    node.id = tree->nodes->len + 1;
    struct call_node *added = arena_copy(&tree->arena, &node, sizeof node);
    g_ptr_array_add(tree->nodes, added);
    return added;
}

/* Gives the first `count` labels of a node to a new parent. The node still ends where it did. */
static struct call_node *split(struct call_tree *tree, struct call_node *node, size_t count)
{
    struct call_node *upper = add_node(tree, node->parent, node->lead, count);
    node->parent = upper;
    node->lead += count;
    node->lead_length -= count;
    *pair_map_slot(&tree->children, (uintptr_t)upper, label_id_at(node, 0)) = node;
    return upper;
}

/* The node at which a path of labels below `node` ends. */
static struct call_node *descend(struct call_tree *tree, struct call_node *node, const uint32_t *ids, size_t count)
{
    while (count) {
        struct call_node **child = (struct call_node **)pair_map_slot(&tree->children, (uintptr_t)node, *ids);
        if (!*child)
            *child = add_node(tree, node, arena_copy(&tree->arena, ids, count * sizeof *ids), count);
        size_t shared = 1;
        while (shared < count && shared <= (*child)->lead_length && label_id_at(*child, shared) == ids[shared])
            shared++;
        if (shared <= (*child)->lead_length)
            *child = split(tree, *child, shared);
        node = *child;
        ids += shared;
        count -= shared;
    }
    return node;
}

/* NULL in a tree without commands and threads. */
static const struct call_label *label_of_thread(struct call_tree *tree, const struct event_thread *thread)
{
    if (!tree->options.with_commands && !tree->options.by_thread)
        return NULL;
    bool has_process_name = thread->process_comm && *thread->process_comm;
    const char *name = has_process_name && !tree->options.by_thread ? thread->process_comm : thread->comm;
    if (!name || !*name)
        name = "[unknown]";
    g_autofree char *numbered =
        tree->options.by_thread ? g_strdup_printf("%s-%d/%d", name, thread->pid, thread->tid) : NULL;
    const char *shown = intern(tree, numbered ? numbered : name);
    return intern_label(tree,
                        (struct call_label){.is_thread = true, .name = shown, .home = "", .module = "", .file = ""});
}

static void reverse(uint32_t *ids, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        uint32_t first = ids[i];
        ids[i] = ids[count - 1 - i];
        ids[count - 1 - i] = first;
    }
}

/* Fills `tree->path` with a stack's labels, the one nearest to the root first. */
static void trace_path(struct call_tree *tree, const struct stack *stack)
{
    GArray *path = g_array_set_size(tree->path, 0);
    for (struct stack_fold fold = {0}; stack; stack = stack->caller) {
        if (!tree->options.folds || !stack_folds_away(&fold, stack))
            g_array_append_vals(path, &label_of_frame(tree, stack->frame)->id, 1);
    }
    if (!tree->options.is_inverted)
        reverse((uint32_t *)path->data, path->len);
    guint skipped = 0;
    for (; tree->options.from_function && skipped < path->len; skipped++) {
        const struct call_label *label = tree->labels_by_id->pdata[g_array_index(path, uint32_t, skipped)];
        if (function_matches(label->name, tree->options.from_function))
            break;
    }
    if (skipped)
        g_array_remove_range(path, 0, skipped);
}

static struct call_node *node_of_stack(struct call_tree *tree, const struct call_label *thread,
                                       const struct stack *stack)
{
    void **known = pair_map_slot(&tree->stack_nodes, (uintptr_t)thread, stack ? stack->id : 0);
    if (*known)
        return *known;
    trace_path(tree, stack);
    struct call_node *base = &tree->root;
    if (thread && tree->options.is_inverted && !tree->options.by_thread)
        g_array_append_vals(tree->path, &thread->id, 1);
    else if (thread)
        base = descend(tree, base, &thread->id, 1);
    return *known = descend(tree, base, (const uint32_t *)tree->path->data, tree->path->len);
}

static const struct call_node *add_sample(struct call_tree *tree, enum side side, const struct event *sample)
{
    const struct call_tree_options *options = &tree->options;
    const struct call_label *thread = label_of_thread(tree, &sample->thread);
    bool charges = options->folds && !options->from_function;
    const struct stack *charged = charges ? measure_charged_frame(&tree->measure, sample->stack) : sample->stack;
    /* The roots of an inverted tree are the rows of the table. */
    const struct stack *stack = options->is_inverted ? charged : sample->stack;
    struct call_node *node = node_of_stack(tree, thread, stack);
    node->payer = stack == charged ? node : node_of_stack(tree, thread, charged);
    node->self[side] += sample->weight;
    node->payer->charged[side] += sample->weight;
    return node;
}

const struct call_node *call_tree_add(struct call_tree *tree, enum side side, const struct event *event)
{
    if (event->kind == EVENT_SAMPLE)
        return add_sample(tree, side, event);
    if (event->kind == EVENT_START) {
        tree->measure = measure_of_start(&event->start);
        tree->measure.unit = intern(tree, tree->measure.unit);
        tree->command_line = intern(tree, event->start.command_line);
    } else if (event->kind == EVENT_FORGET_STACKS || event->kind == EVENT_SUMMARY) {
        forget_stacks(tree);
    }
    return NULL;
}

static int compare_nodes(const void *left, const void *right, void *labels)
{
    const struct call_label *a = ((void **)labels)[label_id_at(*(struct call_node *const *)left, 0)];
    const struct call_label *b = ((void **)labels)[label_id_at(*(struct call_node *const *)right, 0)];
    if (a == b)
        return 0;
    int order = strcmp(a->name, b->name);
    return order ? order : a->id < b->id ? -1 : 1;
}

static void add_to_totals(struct call_node *node)
{
    for (int side = 0; side < SIDE_COUNT; side++) {
        node->total[side] += node->self[side];
        if (node->parent)
            node->parent->total[side] += node->total[side];
    }
}

static struct call_node *first_leaf(struct call_node *node)
{
    while (node->first_child)
        node = node->first_child;
    return node;
}

const struct call_node *call_tree_finish(struct call_tree *tree)
{
    shorten_homes(tree);
    g_ptr_array_sort_with_data(tree->nodes, compare_nodes, tree->labels_by_id->pdata);
    for (size_t i = tree->nodes->len; i--;) {
        struct call_node *node = tree->nodes->pdata[i];
        node->next_sibling = node->parent->first_child;
        node->parent->first_child = node;
    }
    for (struct call_node *node = first_leaf(&tree->root); node;) {
        add_to_totals(node);
        node = node->next_sibling ? first_leaf(node->next_sibling) : node->parent;
    }
    return &tree->root;
}

const struct measure *call_tree_measure(const struct call_tree *tree)
{
    return &tree->measure;
}

const char *call_tree_command_line(const struct call_tree *tree)
{
    return tree->command_line;
}

const struct call_tree_options *call_tree_options(const struct call_tree *tree)
{
    return &tree->options;
}

const GPtrArray *call_tree_labels(const struct call_tree *tree)
{
    return tree->labels_by_id;
}

const struct call_label *call_tree_label_at(const struct call_tree *tree, const struct call_node *node, size_t index)
{
    return tree->labels_by_id->pdata[label_id_at(node, index)];
}

static int heaviest_first(const void *left, const void *right)
{
    uint64_t a = (*(const struct call_node *const *)left)->total[SIDE_NEW];
    uint64_t b = (*(const struct call_node *const *)right)->total[SIDE_NEW];
    return (a < b) - (a > b);
}

GPtrArray *call_node_children(const struct call_node *node)
{
    GPtrArray *children = g_ptr_array_new();
    for (struct call_node *child = node->first_child; child; child = child->next_sibling)
        g_ptr_array_add(children, child);
    g_ptr_array_sort(children, heaviest_first);
    return children;
}

GPtrArray *call_tree_threads(const struct call_tree *tree, const struct call_node *root)
{
    if (tree->options.by_thread && root->first_child)
        return call_node_children(root);
    GPtrArray *roots = g_ptr_array_new();
    g_ptr_array_add(roots, (void *)root);
    return roots;
}

static void visit_at(const struct call_tree *tree, const struct call_node *node, size_t index, call_visitor *visit,
                     void *data)
{
    struct call_node shown = {.label = call_tree_label_at(tree, node, index)};
    memcpy(shown.total, node->total, sizeof shown.total);
    visit(index == node->lead_length ? node : &shown, data);
}

void call_tree_walk(const struct call_tree *tree, const struct call_node *root, call_visitor *enter,
                    call_visitor *leave, void *data)
{
    const struct call_node *node = root->first_child;
    while (node) {
        for (size_t i = 0; i <= node->lead_length; i++)
            visit_at(tree, node, i, enter, data);
        const struct call_node *next = node->first_child;
        for (; !next && node != root; node = node->parent) {
            for (size_t i = node->lead_length + 1; i--;)
                visit_at(tree, node, i, leave, data);
            next = node->next_sibling;
        }
        node = next;
    }
}
