/* One function's weight by source line, beside the source; by address where its code has no lines. */
#include <inttypes.h>

#include "output/function_match.h"
#include "output/measure.h"
#include "output/pair_map.h"
#include "output/source_file.h"
#include "output/text.h"
#include "output/writer.h"

enum {
    CONTEXT_LINES = 2
};

struct place {
    const char *name; /* interned: a source file, or else a module */
    bool is_line;
    uint64_t number; /* a line, or else an address in the module */
    uint64_t self, total;
    uint64_t last_visit; /* so that a stack that passes here twice counts once */
};

struct weighed_stack {
    const struct stack *stack;
    uint64_t weight;
};

struct annotation_writer {
    struct writer writer;
    const char *function;
    bool folds;
    struct measure measure;
    uint64_t wall_time_ns, whole, self, total, visits;
    GStringChunk *strings;
    GHashTable *names; /* the set of all functions' printable names, for suggestions */
    struct pair_map places_by_key;
    GPtrArray *places;

    /* These two go by the source's ids, and are forgotten with them. */
    GArray *stacks;                  /* of struct weighed_stack */
    struct pair_map places_by_frame; /* a place, or `&elsewhere` for a frame of another function */
};

static struct place elsewhere;

static const char *intern_printable(struct annotation_writer *writer, const char *bytes)
{
    g_autofree char *printable = text_printable(bytes);
    return g_string_chunk_insert_const(writer->strings, printable);
}

static struct place *find_place(struct annotation_writer *writer, const struct frame *frame)
{
    const char *function = intern_printable(writer, *frame->function ? frame->function : "[unknown]");
    g_hash_table_add(writer->names, (char *)function);
    if (!function_matches(function, writer->function))
        return &elsewhere;
    struct place place = {.is_line = frame->file && frame->line};
    place.name = g_string_chunk_insert_const(writer->strings, place.is_line ? frame->file : frame->module->name);
    place.number = place.is_line ? frame->line : frame->module_address;
    void **slot = pair_map_slot(&writer->places_by_key, (uintptr_t)place.name << 1 | place.is_line, place.number);
    if (!*slot)
        g_ptr_array_add(writer->places, *slot = g_memdup2(&place, sizeof place));
    return *slot;
}

static void spread_over_places(struct annotation_writer *writer, struct weighed_stack weighed)
{
    const struct stack *charged =
        writer->folds ? measure_charged_frame(&writer->measure, weighed.stack) : weighed.stack;
    bool has_function = false;
    struct stack_fold fold = {0};
    writer->visits++;
    for (const struct stack *node = weighed.stack; node; node = node->caller) {
        if (writer->folds && stack_folds_away(&fold, node))
            continue;
        void **slot = pair_map_slot(&writer->places_by_frame, node->frame->id, 0);
        if (!*slot)
            *slot = find_place(writer, node->frame);
        struct place *place = *slot;
        if (place == &elsewhere)
            continue;
        has_function = true;
        place->total += place->last_visit == writer->visits ? 0 : weighed.weight;
        place->last_visit = writer->visits;
        if (node == charged) {
            place->self += weighed.weight;
            writer->self += weighed.weight;
        }
    }
    writer->total += has_function ? weighed.weight : 0;
}

static void take_in_stacks(struct annotation_writer *writer)
{
    for (size_t i = 0; i < writer->stacks->len; i++)
        spread_over_places(writer, g_array_index(writer->stacks, struct weighed_stack, i));
    g_array_set_size(writer->stacks, 0);
    pair_map_clear(&writer->places_by_frame);
}

static void add_sample(struct annotation_writer *writer, const struct event *sample)
{
    writer->whole += sample->weight;
    if (!sample->stack)
        return;
    if (sample->stack->id >= writer->stacks->len)
        g_array_set_size(writer->stacks, sample->stack->id + 1);
    struct weighed_stack *weighed = &g_array_index(writer->stacks, struct weighed_stack, sample->stack->id);
    *weighed = (struct weighed_stack){sample->stack, weighed->weight + sample->weight};
}

static int compare_places(const void *left, const void *right)
{
    const struct place *a = *(struct place *const *)left, *b = *(struct place *const *)right;
    int order = a->is_line != b->is_line ? b->is_line - a->is_line : strcmp(a->name, b->name);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

static int amount_width(const struct annotation_writer *writer)
{
    return MAX(measure_width(&writer->measure, writer->total), (int)strlen("TOTAL"));
}

/* `source` may be NULL. A place without weight is a line that is shown for its context. */
static void print_row(const struct annotation_writer *writer, const struct place *place,
                      const struct source_file *source)
{
    GString *out = writer->writer.file->buffer;
    int width = amount_width(writer);
    const uint64_t weights[] = {place->self, place->total};
    for (size_t i = 0; i < G_N_ELEMENTS(weights); i++) {
        if (weights[i])
            measure_append_share(out, &writer->measure, weights[i], writer->total, width);
        else
            append_spaces(out, strlen("100.00%    ") + width);
    }
    g_string_append_printf(out, place->is_line ? "%5" PRIu64 : "0x%" PRIx64, place->number);
    if (source) {
        append(out, "  ");
        source_file_append_line(source, place->number, out);
    }
    while (out->str[out->len - 1] == ' ')
        g_string_truncate(out, out->len - 1);
    append(out, "\n");
    output_file_spill(writer->writer.file);
}

static void print_context(const struct annotation_writer *writer, const struct source_file *source, uint64_t from,
                          uint64_t to)
{
    for (uint64_t line = from; line <= MIN(to, source->lines->len); line++)
        print_row(writer, &(struct place){.is_line = true, .number = line}, source);
}

/* Gives the source, if there is one to show. */
static struct source_file *begin_listing(const struct annotation_writer *writer, const struct place *first)
{
    struct output_file *file = writer->writer.file;
    GString *out = file->buffer;
    g_autoptr(GError) error = NULL;
    struct source_file *source = first->is_line ? source_file_read(first->name, &error) : NULL;
    append(out, "\n# ");
    text_append_printable(out, first->name, -1);
    if (!first->is_line)
        append(out, " has no line numbers here, so these are addresses");
    else if (!source)
        g_string_append_printf(out, ", whose text is not shown: %s", error->message);
    else if (source->modified_ns > writer->wall_time_ns)
        append(out, ", which has been written to since the recording began");
    append(out, "\n");
    text_set_style(out, STYLE_BOLD, file->colour);
    g_string_append_printf(out, "  SELF%%  %*s   TOTAL%%  %*s  %s", amount_width(writer), "SELF", amount_width(writer),
                           "TOTAL", first->is_line ? " LINE" : "ADDRESS");
    text_set_style(out, STYLE_PLAIN, file->colour);
    append(out, "\n");
    return source;
}

/* The places of one file or module, in order. */
static void print_listing(const struct annotation_writer *writer, struct place *const *places, size_t count)
{
    auto_ptr(source_file) source = begin_listing(writer, places[0]);
    uint64_t next_line = 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t line = places[i]->number, from = line > next_line + CONTEXT_LINES ? line - CONTEXT_LINES : next_line;
        if (source && i && from > next_line)
            g_string_append_printf(writer->writer.file->buffer, "%*s\n",
                                   2 * (amount_width(writer) + (int)strlen("100.00%    ")) + 5, "...");
        if (source)
            print_context(writer, source, from, line - 1);
        print_row(writer, places[i], source);
        next_line = MIN(line + CONTEXT_LINES + 1, i + 1 < count ? places[i + 1]->number : UINT64_MAX);
        if (source)
            print_context(writer, source, line + 1, next_line - 1);
    }
}

static void report_missing_function(const struct annotation_writer *writer)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(writer->names), (GCompareFunc)strcmp);
    for (const GList *link = sorted; link; link = link->next)
        g_ptr_array_add(names, link->data);
    function_not_found(&writer->writer.file->failure, writer->function, names);
}

static void print_annotation(const struct annotation_writer *writer)
{
    GString *out = writer->writer.file->buffer;
    append(out, "# ");
    text_append_printable(out, writer->function, -1);
    append(out, ": ");
    measure_append(out, &writer->measure, writer->total);
    append(out, " of ");
    measure_append_with_unit(out, &writer->measure, writer->whole);
    g_string_append_printf(out, " (%.2f%%), ", percent_of(writer->total, writer->whole));
    measure_append(out, &writer->measure, writer->self);
    append(out, " in itself\n");
    g_ptr_array_sort(writer->places, compare_places);
    struct place *const *places = (struct place *const *)writer->places->pdata;
    for (size_t first = 0, end = 0; first < writer->places->len; first = end) {
        while (end < writer->places->len && places[end]->name == places[first]->name &&
               places[end]->is_line == places[first]->is_line)
            end++;
        print_listing(writer, places + first, end - first);
    }
}

static void write_event(struct writer *base, const struct event *event)
{
    struct annotation_writer *writer = (struct annotation_writer *)base;
    if (event->kind == EVENT_START) {
        writer->measure = measure_of_start(&event->start);
        writer->measure.unit = intern_printable(writer, writer->measure.unit);
        writer->wall_time_ns = event->start.wall_time_ns;
    } else if (event->kind == EVENT_SAMPLE) {
        add_sample(writer, event);
    } else if (event->kind == EVENT_FORGET_STACKS) {
        take_in_stacks(writer);
    } else if (event->kind == EVENT_SUMMARY) {
        take_in_stacks(writer);
        if (writer->places->len)
            print_annotation(writer);
        else
            report_missing_function(writer);
    }
}

static void destroy(struct writer *base)
{
    struct annotation_writer *writer = (struct annotation_writer *)base;
    g_string_chunk_free(writer->strings);
    g_hash_table_unref(writer->names);
    pair_map_clear(&writer->places_by_key);
    pair_map_clear(&writer->places_by_frame);
    g_ptr_array_unref(writer->places);
    g_array_unref(writer->stacks);
    g_free(writer);
}

struct writer *annotation_writer_create(const struct output_options *options)
{
    struct annotation_writer *writer = g_new(struct annotation_writer, 1);
    *writer = (struct annotation_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .function = options->view.annotated,
        .folds = !options->all_frames,
        .strings = g_string_chunk_new(4096),
        .names = g_hash_table_new(NULL, NULL),
        .places = g_ptr_array_new_with_free_func(g_free),
        .stacks = g_array_new(false, true, sizeof(struct weighed_stack)),
    };
    return &writer->writer;
}
