/* Folded stacks, as flamegraph.pl reads them. A comparison has two counts on a line, the old one first. */
#include "output/append.h"
#include "output/tree_writer.h"

struct folding {
    struct output_file *file;
    bool is_diff;
    GString *line;
    GArray *lengths; /* of the line before each of its frames */
};

static const char *suffix_of(const struct call_label *label)
{
    if (label->kind == FRAME_KERNEL)
        return "_[k]";
    if (label->inlined)
        return "_[i]";
    return label->kind == FRAME_JIT ? "_[j]" : "";
}

/* The format has no escapes: a semicolon would end the frame, and a last word that is a number would be a count. */
static void append_label(GString *line, const struct call_label *label)
{
    size_t start = line->len;
    append(line, label->name);
    append(line, suffix_of(label));
    char *name = g_strdelimit(line->str + start, ";", ':');
    char *space = strrchr(name, ' ');
    if (space && !space[1 + strspn(space + 1, "0123456789.")])
        *space = '_';
}

static void enter(const struct call_node *node, void *data)
{
    struct folding *folding = data;
    g_array_append_val(folding->lengths, folding->line->len);
    if (folding->line->len)
        append(folding->line, ";");
    append_label(folding->line, node->label);
    if (!node->self[SIDE_NEW] && !node->self[SIDE_OLD])
        return;
    GString *out = folding->file->buffer;
    append_bytes(out, folding->line->str, folding->line->len);
    for (int side = folding->is_diff ? SIDE_OLD : SIDE_NEW; side >= SIDE_NEW; side--) {
        append(out, " ");
        append_unsigned(out, node->self[side]);
    }
    append(out, "\n");
    output_file_spill(folding->file);
}

static void leave(const struct call_node *node G_GNUC_UNUSED, void *data)
{
    struct folding *folding = data;
    size_t depth = folding->lengths->len - 1;
    g_string_truncate(folding->line, g_array_index(folding->lengths, gsize, depth));
    g_array_set_size(folding->lengths, depth);
}

void folded_render(struct call_tree *tree, bool is_diff, struct output_file *file)
{
    g_autoptr(GString) line = g_string_new(NULL);
    g_autoptr(GArray) lengths = g_array_new(FALSE, FALSE, sizeof(gsize));
    call_tree_walk(tree, call_tree_finish(tree), enter, leave, &(struct folding){file, is_diff, line, lengths});
}
