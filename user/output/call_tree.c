#include "output/call_tree.h"

#include "base/text.h"
#include "output/append.h"
#include "output/names.h"
#include "output/pair_map.h"

struct call_tree {
    struct call_tree_options options;
    struct call_node root;
    GPtrArray *nodes; /* all but the root, each after its parent */
    struct arena arena;
    GStringChunk *strings;
    const char *unit, *command_line;
    uint32_t label_count;
    struct pair_map labels;   /* name and traits, module */
    struct pair_map children; /* parent, label */

    /* These two go by the source's ids, and are forgotten with them. */
    struct pair_map frame_labels; /* frame */
    struct pair_map stack_nodes;  /* the node that the stack hangs from, stack */

    GString *text;
    GPtrArray *unseen;
};

struct call_tree *call_tree_create(const struct call_tree_options *options)
{
    struct call_tree *tree = g_new(struct call_tree, 1);
    *tree = (struct call_tree){
        .options = *options,
        .nodes = g_ptr_array_new(),
        .strings = g_string_chunk_new(4096),
        .unit = "",
        .command_line = "",
        .text = g_string_new(NULL),
        .unseen = g_ptr_array_new(),
    };
    return tree;
}

static void forget_stacks(struct call_tree *tree)
{
    pair_map_clear(&tree->frame_labels);
    pair_map_clear(&tree->stack_nodes);
}

void call_tree_destroy(struct call_tree *tree)
{
    forget_stacks(tree);
    pair_map_clear(&tree->labels);
    pair_map_clear(&tree->children);
    g_ptr_array_unref(tree->nodes);
    g_ptr_array_unref(tree->unseen);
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
    unsigned traits = label.kind << 2 | label.inlined << 1 | label.is_thread;
    void **slot = pair_map_slot(&tree->labels, (uintptr_t)label.name << 4 | traits, (uintptr_t)label.module);
    if (!*slot) {
        label.id = tree->label_count++;
        *slot = arena_copy(&tree->arena, &label, sizeof label);
    }
    return *slot;
}

static const struct call_label *label_of_frame(struct call_tree *tree, const struct frame *frame)
{
    void **slot = pair_map_slot(&tree->frame_labels, frame->id, 0);
    if (!*slot) {
        struct call_label label = {
            .kind = frame->kind,
            .inlined = tree->options.with_inlining && frame->inlined,
            .name = intern(tree, *frame->function ? frame->function : "[unknown]"),
            .module = intern(tree, tree->options.with_modules ? frame->module->name : ""),
        };
        *slot = (void *)intern_label(tree, label);
    }
    return *slot;
}

static struct call_node *child_of(struct call_tree *tree, struct call_node *parent, const struct call_label *label)
{
    void **slot = pair_map_slot(&tree->children, (uintptr_t)parent, label->id);
    if (!*slot) {
        *slot = arena_copy(&tree->arena, &(struct call_node){.label = label, .parent = parent}, sizeof *parent);
        g_ptr_array_add(tree->nodes, *slot);
    }
    return *slot;
}

static struct call_node *node_of_thread(struct call_tree *tree, const struct event_thread *thread)
{
    if (!tree->options.with_commands && !tree->options.by_thread)
        return &tree->root;
    bool has_process_name = thread->process_comm && *thread->process_comm;
    const char *name = has_process_name && !tree->options.by_thread ? thread->process_comm : thread->comm;
    if (!name || !*name)
        name = "[unknown]";
    g_autofree char *numbered =
        tree->options.by_thread ? g_strdup_printf("%s-%d/%d", name, thread->pid, thread->tid) : NULL;
    struct call_label label = {.is_thread = true, .name = intern(tree, numbered ? numbered : name), .module = ""};
    return child_of(tree, &tree->root, intern_label(tree, label));
}

static struct call_node *node_of_stack(struct call_tree *tree, struct call_node *base, const struct stack *stack)
{
    struct call_node *node = base;
    for (; stack; stack = stack->caller) {
        void **slot = pair_map_slot(&tree->stack_nodes, (uintptr_t)base, stack->id);
        if (*slot) {
            node = *slot;
            break;
        }
        g_ptr_array_add(tree->unseen, slot);
        g_ptr_array_add(tree->unseen, (void *)stack->frame);
    }
    for (size_t i = tree->unseen->len; i; i -= 2) {
        node = child_of(tree, node, label_of_frame(tree, tree->unseen->pdata[i - 1]));
        *(void **)tree->unseen->pdata[i - 2] = node;
    }
    g_ptr_array_set_size(tree->unseen, 0);
    return node;
}

void call_tree_add(struct call_tree *tree, enum side side, const struct event *event)
{
    if (event->kind == EVENT_SAMPLE) {
        node_of_stack(tree, node_of_thread(tree, &event->thread), event->stack)->self[side] += event->weight;
    } else if (event->kind == EVENT_START) {
        tree->unit = intern(tree, profile_unit_name(&event->start));
        tree->command_line = intern(tree, event->start.command_line);
    } else if (event->kind == EVENT_FORGET_STACKS || event->kind == EVENT_SUMMARY) {
        forget_stacks(tree);
    }
}

static int compare_nodes(const void *left, const void *right)
{
    const struct call_label *a = (*(struct call_node *const *)left)->label;
    const struct call_label *b = (*(struct call_node *const *)right)->label;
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

const struct call_node *call_tree_finish(struct call_tree *tree)
{
    for (size_t i = tree->nodes->len; i--;)
        add_to_totals(tree->nodes->pdata[i]);
    add_to_totals(&tree->root);
    g_ptr_array_sort(tree->nodes, compare_nodes);
    for (size_t i = tree->nodes->len; i--;) {
        struct call_node *node = tree->nodes->pdata[i];
        node->next_sibling = node->parent->first_child;
        node->parent->first_child = node;
    }
    return &tree->root;
}

const char *call_tree_unit(const struct call_tree *tree)
{
    return tree->unit;
}

const char *call_tree_command_line(const struct call_tree *tree)
{
    return tree->command_line;
}

void call_tree_walk(const struct call_node *root, call_visitor *enter, call_visitor *leave, void *data)
{
    const struct call_node *node = root->first_child;
    while (node) {
        enter(node, data);
        if (node->first_child) {
            node = node->first_child;
            continue;
        }
        for (; node != root && !node->next_sibling; node = node->parent)
            leave(node, data);
        if (node == root)
            return;
        leave(node, data);
        node = node->next_sibling;
    }
}
