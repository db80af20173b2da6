/*
 * A gzipped profile.proto. The fields of a message may come in any order, so strings, mappings, functions and
 * locations are written when first met; samples are summed by stack and thread, and written when stacks are forgotten.
 */
#include <zlib.h>

#include "base/text.h"
#include "output/append.h"
#include "output/names.h"
#include "output/pair_map.h"
#include "output/protobuf.h"
#include "output/writer.h"

enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_TIME = 9,
    PROFILE_DURATION = 10,
    PROFILE_PERIOD_TYPE = 11,
    PROFILE_PERIOD = 12,
    PROFILE_COMMENT = 13,

    TYPE_NAME = 1,
    TYPE_UNIT = 2,

    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUE = 2,
    SAMPLE_LABEL = 3,

    LABEL_KEY = 1,
    LABEL_STRING = 2,
    LABEL_NUMBER = 3,

    MAPPING_ID = 1,
    MAPPING_LIMIT = 3,
    MAPPING_FILE = 5,
    MAPPING_BUILD_ID = 6,
    MAPPING_HAS_FUNCTIONS = 7,

    LOCATION_ID = 1,
    LOCATION_MAPPING = 2,
    LOCATION_ADDRESS = 3,
    LOCATION_LINE = 4,

    LINE_FUNCTION = 1,
    LINE_NUMBER = 2,

    FUNCTION_ID = 1,
    FUNCTION_NAME = 2,
    FUNCTION_FILE = 4,
};

enum {
    GZIP_WINDOW_BITS = 15 + 16,
    DEFAULT_MEMORY_LEVEL = 8,
    COMPRESS_AT = 64 * 1024,
};

struct sample {
    const struct stack *stack;
    const GString *labels; /* encoded; one of `label_sets` */
    uint64_t count, weight;
};

struct pprof_writer {
    struct writer writer;
    z_stream gzip;
    GString *profile; /* what is not compressed yet */
    uint64_t start_ns, weight_scale;
    uint64_t last_id;    /* of mappings, functions and locations alike */
    GHashTable *strings; /* to their index */
    struct pair_map mappings, functions;

    /* These are forgotten with the stacks. */
    struct pair_map locations, samples_by_key;
    GHashTable *label_sets; /* GString */
    GPtrArray *samples;
};

/* It comes as late as it can, since it takes 256 KB, and pushing has a writer for each series. */
static void start_gzip(z_stream *gzip)
{
    if (deflateInit2(gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, DEFAULT_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
}

static void compress_profile(struct pprof_writer *pprof, int flush)
{
    if (!pprof->gzip.state)
        start_gzip(&pprof->gzip);
    pprof->gzip.next_in = (Bytef *)pprof->profile->str;
    pprof->gzip.avail_in = pprof->profile->len;
    do {
        Bytef compressed[16 * 1024];
        pprof->gzip.next_out = compressed;
        pprof->gzip.avail_out = sizeof compressed;
        deflate(&pprof->gzip, flush);
        append_bytes(pprof->writer.file->buffer, compressed, sizeof compressed - pprof->gzip.avail_out);
    } while (!pprof->gzip.avail_out);
    g_string_truncate(pprof->profile, 0);
}

static uint64_t string_index(struct pprof_writer *pprof, const char *string)
{
    void *index;
    if (!string)
        return 0;
    if (!g_hash_table_lookup_extended(pprof->strings, string, NULL, &index)) {
        index = GSIZE_TO_POINTER(g_hash_table_size(pprof->strings));
        g_hash_table_insert(pprof->strings, g_strdup(string), index);
        g_autoptr(GString) text = g_string_new(NULL);
        text_append_printable(text, string, -1);
        put_message(pprof->profile, PROFILE_STRING, text);
    }
    return GPOINTER_TO_SIZE(index);
}

/* Gives a slot an id, if it has none, and says whether it did. */
static bool is_new(struct pprof_writer *pprof, void **slot, uint64_t *id)
{
    bool was_empty = !*slot;
    if (was_empty)
        *slot = GSIZE_TO_POINTER(++pprof->last_id);
    *id = GPOINTER_TO_SIZE(*slot);
    return was_empty;
}

/* Addresses are the file's own, so one mapping serves every process. */
static uint64_t mapping_id(struct pprof_writer *pprof, const struct frame_module *module)
{
    uint64_t id, file = string_index(pprof, *module->path ? module->path : module->name);
    uint64_t build_id = string_index(pprof, module->build_id);
    if (is_new(pprof, pair_map_slot(&pprof->mappings, file, build_id), &id)) {
        g_autoptr(GString) mapping = g_string_new(NULL);
        put_number(mapping, MAPPING_ID, id);
        put_number(mapping, MAPPING_LIMIT, UINT64_MAX);
        put_number(mapping, MAPPING_FILE, file);
        put_number(mapping, MAPPING_BUILD_ID, build_id);
        put_number(mapping, MAPPING_HAS_FUNCTIONS, true);
        put_message(pprof->profile, PROFILE_MAPPING, mapping);
    }
    return id;
}

static uint64_t function_id(struct pprof_writer *pprof, const struct frame *frame)
{
    uint64_t id, name = string_index(pprof, frame->function), file = string_index(pprof, frame->file);
    if (is_new(pprof, pair_map_slot(&pprof->functions, name, file), &id)) {
        g_autoptr(GString) function = g_string_new(NULL);
        put_number(function, FUNCTION_ID, id);
        put_number(function, FUNCTION_NAME, name);
        put_number(function, FUNCTION_FILE, file);
        put_message(pprof->profile, PROFILE_FUNCTION, function);
    }
    return id;
}

static uint64_t location_id(struct pprof_writer *pprof, const struct frame *frame)
{
    uint64_t id;
    if (is_new(pprof, pair_map_slot(&pprof->locations, frame->id, 0), &id)) {
        g_autoptr(GString) location = g_string_new(NULL), line = g_string_new(NULL);
        put_number(line, LINE_FUNCTION, function_id(pprof, frame));
        put_number(line, LINE_NUMBER, frame->line);
        put_number(location, LOCATION_ID, id);
        put_number(location, LOCATION_MAPPING, mapping_id(pprof, frame->module));
        put_number(location, LOCATION_ADDRESS, frame->module_address);
        put_message(location, LOCATION_LINE, line);
        put_message(pprof->profile, PROFILE_LOCATION, location);
    }
    return id;
}

static void put_label(struct pprof_writer *pprof, GString *out, const char *key, unsigned field, uint64_t value)
{
    if (!value)
        return;
    g_autoptr(GString) label = g_string_new(NULL);
    put_number(label, LABEL_KEY, string_index(pprof, key));
    put_number(label, field, value);
    put_message(out, SAMPLE_LABEL, label);
}

static const GString *labels_of(struct pprof_writer *pprof, const struct event_thread *thread)
{
    g_autoptr(GString) labels = g_string_new(NULL);
    put_label(pprof, labels, "pid", LABEL_NUMBER, thread->pid);
    put_label(pprof, labels, "tid", LABEL_NUMBER, thread->tid);
    put_label(pprof, labels, "comm", LABEL_STRING, string_index(pprof, thread->process_comm));
    put_label(pprof, labels, "thread", LABEL_STRING, string_index(pprof, thread->comm));
    put_label(pprof, labels, "cgroup", LABEL_STRING, string_index(pprof, thread->cgroup));
    const GString *known = g_hash_table_lookup(pprof->label_sets, labels);
    if (known)
        return known;
    g_hash_table_add(pprof->label_sets, labels);
    return g_steal_pointer(&labels);
}

static void add_sample(struct pprof_writer *pprof, const struct event *event)
{
    /* pprof takes the first mapping for the program, and the outermost frame is the best guess at that. */
    for (const struct stack *stack = event->stack; stack && !pprof->last_id; stack = stack->caller) {
        if (!stack->caller)
            mapping_id(pprof, stack->frame->module);
    }
    const GString *labels = labels_of(pprof, &event->thread);
    void **slot = pair_map_slot(&pprof->samples_by_key, (uintptr_t)labels, (uintptr_t)event->stack);
    if (!*slot) {
        *slot = g_memdup2(&(struct sample){.stack = event->stack, .labels = labels}, sizeof(struct sample));
        g_ptr_array_add(pprof->samples, *slot);
    }
    struct sample *sample = *slot;
    sample->count++;
    sample->weight += event->weight;
}

static void forget_stacks(struct pprof_writer *pprof)
{
    g_ptr_array_set_size(pprof->samples, 0);
    g_hash_table_remove_all(pprof->label_sets);
    pair_map_clear(&pprof->samples_by_key);
    pair_map_clear(&pprof->locations);
}

static void write_samples(struct pprof_writer *pprof)
{
    g_autoptr(GString) message = g_string_new(NULL), locations = g_string_new(NULL);
    for (size_t i = 0; i < pprof->samples->len; i++) {
        const struct sample *sample = pprof->samples->pdata[i];
        for (const struct stack *stack = sample->stack; stack; stack = stack->caller)
            put_varint(locations, location_id(pprof, stack->frame));
        put_message(message, SAMPLE_LOCATIONS, locations);
        put_number(message, SAMPLE_VALUE, sample->count);
        put_number(message, SAMPLE_VALUE, sample->weight * pprof->weight_scale);
        append_bytes(message, sample->labels->str, sample->labels->len);
        put_message(pprof->profile, PROFILE_SAMPLE, message);
        if (pprof->profile->len >= COMPRESS_AT)
            compress_profile(pprof, Z_NO_FLUSH);
    }
    forget_stacks(pprof);
}

static void write_type(struct pprof_writer *pprof, unsigned field, const char *name, const char *unit)
{
    g_autoptr(GString) type = g_string_new(NULL);
    put_number(type, TYPE_NAME, string_index(pprof, name));
    put_number(type, TYPE_UNIT, string_index(pprof, unit));
    put_message(pprof->profile, field, type);
}

static void write_start(struct pprof_writer *pprof, const struct event *event)
{
    const struct start_event *start = &event->start;
    static const char *const names[] = {
        [PROFILE_CPU] = "cpu", [PROFILE_OFF_CPU] = "off_cpu", [PROFILE_HEAP] = "inuse_space", [PROFILE_WALL] = "wall"};
    bool is_cpu = start->profile == PROFILE_CPU, is_heap = start->profile == PROFILE_HEAP;
    const char *name = names[start->profile] ?: profile_unit_name(start);
    const char *unit = is_cpu || profile_weighs_time(start->profile) ? "nanoseconds" : is_heap ? "bytes" : "count";
    pprof->start_ns = event->time_ns;
    pprof->weight_scale = is_cpu ? start->period_ns : 1;
    string_index(pprof, "");
    write_type(pprof, PROFILE_SAMPLE_TYPE, "samples", "count");
    write_type(pprof, PROFILE_SAMPLE_TYPE, name, unit);
    write_type(pprof, PROFILE_PERIOD_TYPE, name, unit);
    put_number(pprof->profile, PROFILE_PERIOD, pprof->weight_scale);
    put_number(pprof->profile, PROFILE_TIME, start->wall_time_ns);
    put_number(pprof->profile, PROFILE_COMMENT, string_index(pprof, start->command_line));
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct pprof_writer *pprof = (struct pprof_writer *)writer;
    if (event->kind == EVENT_START) {
        write_start(pprof, event);
    } else if (event->kind == EVENT_SAMPLE) {
        add_sample(pprof, event);
    } else if (event->kind == EVENT_FORGET_STACKS) {
        write_samples(pprof);
    } else if (event->kind == EVENT_SUMMARY) {
        write_samples(pprof);
        put_number(pprof->profile, PROFILE_DURATION, MAX(event->time_ns, pprof->start_ns) - pprof->start_ns);
        compress_profile(pprof, Z_FINISH);
    }
}

static void destroy(struct writer *writer)
{
    struct pprof_writer *pprof = (struct pprof_writer *)writer;
    forget_stacks(pprof);
    deflateEnd(&pprof->gzip);
    g_string_free(pprof->profile, TRUE);
    g_hash_table_unref(pprof->strings);
    g_hash_table_unref(pprof->label_sets);
    g_ptr_array_unref(pprof->samples);
    pair_map_clear(&pprof->mappings);
    pair_map_clear(&pprof->functions);
    g_free(pprof);
}

static void free_string(void *string)
{
    g_string_free(string, TRUE);
}

struct writer *pprof_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct pprof_writer *pprof = g_new(struct pprof_writer, 1);
    *pprof = (struct pprof_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .profile = g_string_new(NULL),
        .strings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .label_sets = g_hash_table_new_full((GHashFunc)g_string_hash, (GEqualFunc)g_string_equal, free_string, NULL),
        .samples = g_ptr_array_new_with_free_func(g_free),
    };
    return &pprof->writer;
}
