/*
 * speedscope's own JSON. It shows one profile at a time, so the first has all threads together, by stack, and each
 * of the others has one thread's samples in the order in which they came.
 */
#include "output/call_tree.h"
#include "output/json.h"
#include "output/thread_list.h"
#include "output/writer.h"

/* Consecutive samples with one stack. */
struct run {
    const struct call_node *node;
    uint64_t weight;
};

struct speedscope_writer {
    struct writer writer;
    struct call_tree *tree;
    struct thread_list threads;
    GPtrArray *runs_by_thread; /* of GArray of struct run */
    GArray *path;              /* the nodes of one stack, innermost first */
};

static void add_sample(struct speedscope_writer *writer, const struct event *sample, const struct call_node *node)
{
    uint32_t thread = thread_list_add(&writer->threads, &sample->thread);
    if (thread == writer->runs_by_thread->len)
        g_ptr_array_add(writer->runs_by_thread, g_array_new(false, false, sizeof(struct run)));
    GArray *runs = writer->runs_by_thread->pdata[thread];
    if (!runs->len || g_array_index(runs, struct run, runs->len - 1).node != node)
        g_array_append_vals(runs, &(struct run){node, 0}, 1);
    g_array_index(runs, struct run, runs->len - 1).weight += sample->weight;
}

static void write_frames(const struct speedscope_writer *writer)
{
    GString *out = writer->writer.file->buffer;
    const GPtrArray *labels = call_tree_labels(writer->tree);
    for (size_t i = 0; i < labels->len; i++) {
        const struct call_label *label = labels->pdata[i];
        append(out, i ? ",\n{\"name\":" : "\n{\"name\":");
        json_append_string(out, label->name);
        json_append_string(json_key(out, "file"), *label->file ? label->file : label->module);
        append(out, "}");
        output_file_spill(writer->writer.file);
    }
}

static void append_stack(const struct speedscope_writer *writer, const struct call_node *node)
{
    GString *out = writer->writer.file->buffer;
    GArray *path = g_array_set_size(writer->path, 0);
    for (; node->label; node = node->parent)
        g_array_append_val(path, node);
    append(out, "[");
    for (size_t i = path->len; i--;) {
        node = g_array_index(path, const struct call_node *, i);
        for (size_t j = 0; j <= node->lead_length; j++) {
            append_unsigned(out, call_tree_label_at(writer->tree, node, j)->id);
            append(out, i || j < node->lead_length ? "," : "");
        }
    }
    append(out, "]");
}

static const char *unit_of(enum profile_kind profile)
{
    if (profile == PROFILE_CPU || profile_weighs_time(profile))
        return "nanoseconds";
    return profile == PROFILE_HEAP ? "bytes" : "none";
}

static void write_profile(const struct speedscope_writer *writer, const char *name, const GArray *runs)
{
    GString *out = writer->writer.file->buffer;
    const struct measure *measure = call_tree_measure(writer->tree);
    append(out, "\n{\"type\":\"sampled\"");
    json_append_string(json_key(out, "name"), name);
    json_append_string(json_key(out, "unit"), unit_of(measure->profile));
    append(json_key(out, "samples"), "[");
    for (size_t i = 0; i < runs->len; i++) {
        append(out, i ? "," : "");
        append_stack(writer, g_array_index(runs, struct run, i).node);
        output_file_spill(writer->writer.file);
    }
    append(out, "],\"weights\":[");
    uint64_t whole = 0, scale = measure->profile == PROFILE_CPU ? measure->period_ns : 1;
    for (size_t i = 0; i < runs->len; i++) {
        uint64_t weight = g_array_index(runs, struct run, i).weight * scale;
        append(out, i ? "," : "");
        append_unsigned(out, weight);
        whole += weight;
        output_file_spill(writer->writer.file);
    }
    append(out, "],\"startValue\":0");
    append_unsigned(json_key(out, "endValue"), whole);
    append(out, "}");
}

static void gather_run(const struct call_node *node, void *runs)
{
    if (node->self[SIDE_NEW])
        g_array_append_vals(runs, &(struct run){node, node->self[SIDE_NEW]}, 1);
}

static void pass(const struct call_node *node G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
}

static void write_all_threads(const struct speedscope_writer *writer, const struct call_node *root)
{
    g_autoptr(GArray) runs = g_array_new(false, false, sizeof(struct run));
    gather_run(root, runs);
    call_tree_walk(writer->tree, root, gather_run, pass, runs);
    write_profile(writer, "all threads, by stack", runs);
}

static void write_file(const struct speedscope_writer *writer)
{
    GString *out = writer->writer.file->buffer;
    const struct call_node *root = call_tree_finish(writer->tree);
    size_t count = thread_list_count(&writer->threads);
    append(out, "{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\"");
    json_append_string(json_key(out, "exporter"), "snag@" SNAG_VERSION);
    json_append_string(json_key(out, "name"), call_tree_command_line(writer->tree));
    append(out, ",\"activeProfileIndex\":0,\"shared\":{\"frames\":[");
    write_frames(writer);
    append(out, "]},\"profiles\":[");
    if (count != 1)
        write_all_threads(writer, root);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = thread_list_name(&writer->threads, i);
        append(out, count != 1 ? "," : "");
        write_profile(writer, name, writer->runs_by_thread->pdata[i]);
    }
    append(out, "]}\n");
}

static void write_event(struct writer *base, const struct event *event)
{
    struct speedscope_writer *writer = (struct speedscope_writer *)base;
    const struct call_node *node = call_tree_add(writer->tree, SIDE_NEW, event);
    if (node)
        add_sample(writer, event, node);
    if (event->kind == EVENT_SUMMARY)
        write_file(writer);
}

static void destroy(struct writer *base)
{
    struct speedscope_writer *writer = (struct speedscope_writer *)base;
    call_tree_destroy(writer->tree);
    thread_list_clear(&writer->threads);
    g_ptr_array_unref(writer->runs_by_thread);
    g_array_unref(writer->path);
    g_free(writer);
}

struct writer *speedscope_writer_create(const struct output_options *options)
{
    struct call_tree_options shape = {.with_modules = true, .is_inverted = options->view.is_inverted};
    struct speedscope_writer *writer = g_new(struct speedscope_writer, 1);
    *writer = (struct speedscope_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .tree = call_tree_create(&shape),
        .runs_by_thread = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
        .path = g_array_new(false, false, sizeof(const struct call_node *)),
    };
    return &writer->writer;
}
