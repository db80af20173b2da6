#include "output/tree_writer.h"

struct tree_writer {
    struct writer writer;
    struct call_tree *tree;
    tree_renderer *render;
    bool is_diff;
    enum side side;
};

static void write_event(struct writer *base, const struct event *event)
{
    struct tree_writer *writer = (struct tree_writer *)base;
    call_tree_add(writer->tree, writer->side, event);
    if (event->kind != EVENT_SUMMARY)
        return;
    if (writer->side == SIDE_NEW)
        writer->render(writer->tree, writer->is_diff, base->file);
    writer->side = SIDE_NEW;
}

static void destroy(struct writer *base)
{
    call_tree_destroy(((struct tree_writer *)base)->tree);
    g_free(base);
}

static struct writer *create(const struct output_options *options, struct call_tree_options shape,
                             tree_renderer *render)
{
    shape.by_thread = options->by_thread;
    /* Two builds of one program are often compared under two file names, and inline differently. */
    if (options->is_diff)
        shape = (struct call_tree_options){0};
    shape.folds = render != folded_render && !options->all_frames;
    shape.is_inverted = options->view.is_inverted;
    struct tree_writer *writer = g_new(struct tree_writer, 1);
    *writer = (struct tree_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .tree = call_tree_create(&shape),
        .render = render,
        .is_diff = options->is_diff,
        .side = options->is_diff ? SIDE_OLD : SIDE_NEW,
    };
    return &writer->writer;
}

struct writer *top_writer_create(const struct output_options *options)
{
    if (options->view.annotated)
        return annotation_writer_create(options);
    if (options->view.callers || options->view.is_inverted)
        return callers_writer_create(options);
    return create(options, (struct call_tree_options){.with_modules = true}, top_render);
}

struct writer *folded_writer_create(const struct output_options *options)
{
    return create(options, (struct call_tree_options){.with_commands = true, .with_inlining = true}, folded_render);
}

struct writer *svg_writer_create(const struct output_options *options)
{
    struct call_tree_options shape = {.with_commands = true, .with_modules = true, .with_inlining = true};
    return create(options, shape, flame_graph_render);
}
