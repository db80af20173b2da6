/*
 * perf.data. Only samples carry a time, so perf takes the records in the order of the file, and a thread's name and
 * mappings are written just before the first sample that needs them. perf_symbols.h says where names come from.
 */
#include <linux/perf_event.h>

#include "base/text.h"
#include "output/append.h"
#include "output/names.h"
#include "output/pair_map.h"
#include "output/perf_symbols.h"
#include "output/writer.h"

enum {
    /* perf 6.1 refuses the longer perf_event_attr of newer kernels. */
    ATTRIBUTES_SIZE = 128,
    FEATURE_EVENT_NAMES = 12,
    /* A record's size has 16 bits. */
    LONGEST_CHAIN = 8000,
    LONGEST_COMM = 64,
};

struct section {
    uint64_t offset, size;
};

struct file_header {
    char magic[8];
    uint64_t header_size, event_size;
    struct section events, data, unused;
    uint64_t features[4];
};

struct file_event {
    uint8_t attributes[ATTRIBUTES_SIZE];
    struct section ids;
};

struct file_start {
    struct file_header header;
    struct file_event event;
};

struct perf_writer {
    struct writer writer;
    struct file_start start;
    const char *event_name;
    uint64_t period;
    struct perf_symbols *symbols;
    GStringChunk *comms;
    struct pair_map thread_names; /* tid */
    struct pair_map mapped;       /* tid, module */
    struct pair_map places;       /* frame id; forgotten with the stacks */
    GString *record;
    GArray *chain;
};

static void put_pair(GString *out, uint32_t first, uint32_t second)
{
    append_bytes(out, (uint32_t[]){first, second}, sizeof(uint64_t));
}

static void put_word(GString *out, uint64_t word)
{
    append_bytes(out, &word, sizeof word);
}

/* Ends a string, and aligns what follows. */
static void put_padding(GString *out)
{
    append_bytes(out, &(uint64_t){0}, sizeof(uint64_t) - out->len % sizeof(uint64_t));
}

static void write_record(struct perf_writer *perf, uint32_t type, uint16_t mode)
{
    struct perf_event_header header = {.type = type, .misc = mode, .size = sizeof header + perf->record->len};
    append_bytes(perf->writer.file->buffer, &header, sizeof header);
    append_bytes(perf->writer.file->buffer, perf->record->str, perf->record->len);
    perf->start.header.data.size += header.size;
    g_string_truncate(perf->record, 0);
}

static uint16_t mode_of(const struct perf_module *module)
{
    return module && module->is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
}

static void announce_name(struct perf_writer *perf, const struct event_thread *thread)
{
    void **known = pair_map_slot(&perf->thread_names, thread->tid, 0);
    if (!thread->comm || !g_strcmp0(*known, thread->comm))
        return;
    *known = g_string_chunk_insert_const(perf->comms, thread->comm);
    put_pair(perf->record, thread->pid, thread->tid);
    text_append_printable(perf->record, thread->comm, strnlen(thread->comm, LONGEST_COMM));
    put_padding(perf->record);
    write_record(perf, PERF_RECORD_COMM, 0);
}

static void write_mapping(struct perf_writer *perf, const struct event_thread *thread, const struct perf_module *module,
                          uint64_t size, uint64_t offset)
{
    put_pair(perf->record, module->is_kernel ? -1 : thread->pid, module->is_kernel ? 0 : thread->tid);
    put_word(perf->record, module->start);
    put_word(perf->record, size);
    put_word(perf->record, offset);
    append(perf->record, module->path);
    put_padding(perf->record);
    write_record(perf, PERF_RECORD_MMAP, mode_of(module));
}

/* No frame lies in it, but without one perf warns that it cannot name the kernel's functions. */
static void announce_kernel(struct perf_writer *perf)
{
    struct perf_module kernel = {.path = "[kernel.kallsyms]_text", .start = -PERF_MODULE_SIZE, .is_kernel = true};
    write_mapping(perf, &(struct event_thread){0}, &kernel, 1, kernel.start);
}

/* For each thread, not each process: perf keeps a reused tid in the process that had it first. */
static void announce_module(struct perf_writer *perf, const struct event_thread *thread,
                            const struct perf_module *module)
{
    void **is_mapped = pair_map_slot(&perf->mapped, module->is_kernel ? 0 : thread->tid, (uintptr_t)module);
    if (*is_mapped)
        return;
    *is_mapped = GINT_TO_POINTER(true);
    write_mapping(perf, thread, module, PERF_MODULE_SIZE, 0);
    /* perf looks for a file in the mount namespace of the last pid that mapped it, if some process has that pid. */
    if (!module->is_kernel)
        write_mapping(perf, &(struct event_thread){0}, module, PERF_MODULE_SIZE, 0);
}

static const struct perf_place *place_of(struct perf_writer *perf, const struct frame *frame)
{
    void **slot = pair_map_slot(&perf->places, frame->id, 0);
    if (!*slot) {
        struct perf_place place = perf_symbols_place(perf->symbols, frame);
        *slot = arena_copy(&perf->places.arena, &place, sizeof place);
    }
    return *slot;
}

static void build_chain(struct perf_writer *perf, const struct event *event)
{
    const struct perf_module *last = NULL;
    g_array_set_size(perf->chain, 0);
    for (const struct stack *stack = event->stack; stack && perf->chain->len < LONGEST_CHAIN; stack = stack->caller) {
        const struct perf_place *place = place_of(perf, stack->frame);
        if (!last || place->module != last)
            announce_module(perf, &event->thread, place->module);
        if (!last || place->module->is_kernel != last->is_kernel) {
            uint64_t context = place->module->is_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
            g_array_append_val(perf->chain, context);
        }
        g_array_append_val(perf->chain, place->address);
        last = place->module;
    }
}

static void write_sample(struct perf_writer *perf, const struct event *event)
{
    struct perf_place leaf = event->stack ? *place_of(perf, event->stack->frame) : (struct perf_place){0};
    announce_name(perf, &event->thread);
    build_chain(perf, event);
    put_word(perf->record, leaf.address);
    put_pair(perf->record, event->thread.pid, event->thread.tid);
    put_word(perf->record, event->time_ns);
    put_word(perf->record, event->weight * perf->period);
    put_word(perf->record, perf->chain->len);
    if (perf->chain->len)
        append_bytes(perf->record, perf->chain->data, perf->chain->len * sizeof(uint64_t));
    write_record(perf, PERF_RECORD_SAMPLE, mode_of(leaf.module));
}

static void write_start(struct perf_writer *perf, const struct start_event *start)
{
    bool is_cpu = start->profile == PROFILE_CPU;
    perf->event_name = profile_event_name(start->profile);
    perf->period = is_cpu ? start->period_ns : 1;
    perf->start.header = (struct file_header){
        .magic = {'P', 'E', 'R', 'F', 'I', 'L', 'E', '2'},
        .header_size = sizeof(struct file_header),
        .event_size = sizeof(struct file_event),
        .events = {offsetof(struct file_start, event), sizeof(struct file_event)},
        .data.offset = sizeof(struct file_start),
        .features = {1 << FEATURE_EVENT_NAMES},
    };
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE,
        .size = ATTRIBUTES_SIZE,
        .config = is_cpu ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_CONTEXT_SWITCHES,
        .sample_period = perf->period,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN,
        .mmap = true,
        .comm = true,
    };
    memcpy(perf->start.event.attributes, &attributes, MIN(sizeof attributes, ATTRIBUTES_SIZE));
    append_bytes(perf->writer.file->buffer, &perf->start, sizeof perf->start);
    announce_kernel(perf);
}

/* perf gives a name to the event that has the same id, so the event has one, which also lies in this section. */
static void write_event_names(struct perf_writer *perf)
{
    g_autoptr(GString) name = g_string_new(perf->event_name), names = g_string_new(NULL);
    put_padding(name);
    put_pair(names, 1, ATTRIBUTES_SIZE);
    append_bytes(names, perf->start.event.attributes, ATTRIBUTES_SIZE);
    put_pair(names, 1, name->len);
    append_bytes(names, name->str, name->len);
    put_word(names, 1);

    const struct section *data = &perf->start.header.data;
    struct section section = {data->offset + data->size + sizeof section, names->len};
    perf->start.event.ids = (struct section){section.offset + section.size - sizeof(uint64_t), sizeof(uint64_t)};
    append_bytes(perf->writer.file->buffer, &section, sizeof section);
    append_bytes(perf->writer.file->buffer, names->str, names->len);
}

static void finish(struct perf_writer *perf, const struct summary_event *summary)
{
    struct output_file *file = perf->writer.file;
    if (summary->lost) {
        put_word(perf->record, summary->lost);
        write_record(perf, PERF_RECORD_LOST_SAMPLES, 0);
    }
    write_event_names(perf);
    if (!output_file_drain(file, NULL))
        return;
    if (pwrite(file->fd, &perf->start, sizeof perf->start, 0) < 0)
        error_set_errno(&file->failure, "cannot write %s", file->path);
    else
        perf_symbols_write(perf->symbols, file->folder_fd, &file->failure);
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct perf_writer *perf = (struct perf_writer *)writer;
    if (event->kind == EVENT_START)
        write_start(perf, &event->start);
    else if (event->kind == EVENT_SAMPLE)
        write_sample(perf, event);
    else if (event->kind == EVENT_FORGET_STACKS)
        pair_map_clear(&perf->places);
    else if (event->kind == EVENT_SUMMARY)
        finish(perf, &event->summary);
}

static void destroy(struct writer *writer)
{
    struct perf_writer *perf = (struct perf_writer *)writer;
    perf_symbols_destroy(perf->symbols);
    g_string_chunk_free(perf->comms);
    pair_map_clear(&perf->thread_names);
    pair_map_clear(&perf->mapped);
    pair_map_clear(&perf->places);
    g_string_free(perf->record, TRUE);
    g_array_unref(perf->chain);
    g_free(perf);
}

struct writer *perf_writer_create(const struct output_options *options)
{
    struct perf_writer *perf = g_new(struct perf_writer, 1);
    *perf = (struct perf_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .symbols = perf_symbols_create(options->path),
        .comms = g_string_chunk_new(4096),
        .record = g_string_new(NULL),
        .chain = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
    };
    return &perf->writer;
}
