#include "capture/encoder.h"

#include "base/clock.h"
#include "capture/call_batch.h"
#include "capture/interner.h"
#include "capture/version.h"
#include "capture/wire_total.h"
#include "capture/wire_value.h"

_Static_assert((int)WIRE_FRAME_KIND_TRUNCATED == (int)FRAME_TRUNCATED &&
                   (int)CAPTURE_PROFILE_WALL == (int)PROFILE_WALL &&
                   (int)CAPTURE_OUTCOME_UNWOUND == (int)RETURN_UNWOUND &&
                   (int)CAPTURE_JIT_ACTION_REMOVED == (int)JIT_REMOVED &&
                   (int)CAPTURE_JIT_SOURCE_JITDUMP == (int)JIT_SOURCE_JITDUMP,
               "events and the schema number their enumerations alike");

/* What a killed snag loses, besides what was still in the kernel's buffers. */
#define LONGEST_WAIT_NS (250 * NS_PER_MS)

enum {
    LARGEST_BATCH = 4096,
    /* In LONGEST_WAIT_NS. A record of its own is easier to read, but several times as large and as slow. */
    MAX_SINGLE_CALLS = 1024,
    LARGEST_PENDING_SIZE = 1 << 20,
    LARGEST_INTERNER_SIZE = 16 << 20,
};

struct capture_encoder {
    struct interner *interner;
    GArray *samples, *weights;
    struct call_batch *calls;
    enum capture_body_kind batched; /* which of the two holds events, if any */
    uint64_t batch_start_ns;
    bool has_weights;
    uint64_t window_end_ns, window_calls;
    struct arena arena; /* for one record */
    GByteArray *packed;
};

struct capture_encoder *capture_encoder_create(void)
{
    struct capture_encoder *encoder = g_new(struct capture_encoder, 1);
    *encoder = (struct capture_encoder){
        .interner = interner_create(),
        .samples = g_array_new(FALSE, FALSE, sizeof(struct capture_sample)),
        .weights = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .calls = call_batch_create(),
        .packed = g_byte_array_new(),
    };
    return encoder;
}

void capture_encoder_destroy(struct capture_encoder *encoder)
{
    interner_destroy(encoder->interner);
    g_array_unref(encoder->samples);
    g_array_unref(encoder->weights);
    call_batch_destroy(encoder->calls);
    g_byte_array_unref(encoder->packed);
    arena_deinit(&encoder->arena);
    g_free(encoder);
}

static void append_record(struct capture_encoder *encoder, uint64_t time_ns, struct capture_body body, GString *out)
{
    struct capture_definitions definitions = interner_pending(encoder->interner);
    struct capture_record record = {
        .version = body.kind == CAPTURE_BODY_START   ? CAPTURE_FIRST_VERSION
                   : body.kind == CAPTURE_BODY_CALLS ? CAPTURE_VERSION
                                                     : 0,
        .time_ns = time_ns,
        .definitions = interner_pending_size(encoder->interner) ? &definitions : NULL,
        .body = body,
    };
    flat_pack(&capture_record_type, &record, g_byte_array_set_size(encoder->packed, 0));
    g_string_append_len(out, (const char *)encoder->packed->data, encoder->packed->len);
    if (record.definitions)
        interner_clear_pending(encoder->interner);
    arena_reset(&encoder->arena);
}

static void append_samples(struct capture_encoder *encoder, GString *out)
{
    struct capture_samples batch = {
        .samples = (const void *)encoder->samples->data,
        .samples_count = encoder->samples->len,
        .weights = encoder->has_weights ? (const void *)encoder->weights->data : NULL,
        .weights_count = encoder->has_weights ? encoder->weights->len : 0,
    };
    append_record(encoder, encoder->batch_start_ns, (struct capture_body){CAPTURE_BODY_SAMPLES, .samples = &batch},
                  out);
    g_array_set_size(encoder->samples, 0);
    g_array_set_size(encoder->weights, 0);
    encoder->has_weights = false;
}

static void append_calls(struct capture_encoder *encoder, GString *out)
{
    struct capture_calls calls = call_batch_contents(encoder->calls);
    append_record(encoder, encoder->batch_start_ns, (struct capture_body){CAPTURE_BODY_CALLS, .calls = &calls}, out);
    call_batch_clear(encoder->calls);
}

static void append_batch(struct capture_encoder *encoder, GString *out)
{
    if (encoder->batched == CAPTURE_BODY_SAMPLES)
        append_samples(encoder, out);
    else if (encoder->batched == CAPTURE_BODY_CALLS)
        append_calls(encoder, out);
    encoder->batched = CAPTURE_BODY_NONE;
}

void capture_encode_overdue(struct capture_encoder *encoder, uint64_t time_ns, GString *out)
{
    if (encoder->batched == CAPTURE_BODY_CALLS || time_ns >= encoder->batch_start_ns + LONGEST_WAIT_NS)
        append_batch(encoder, out);
}

/* Begins a new batch if the one at hand is of no use. Gives the event's delay in it. */
static uint32_t join_batch(struct capture_encoder *encoder, enum capture_body_kind kind, bool is_full, uint64_t time_ns,
                           GString *out)
{
    /* The difference is also huge for an event that is older than the batch. */
    if (is_full || encoder->batched != kind || time_ns - encoder->batch_start_ns >= LONGEST_WAIT_NS ||
        interner_pending_size(encoder->interner) >= LARGEST_PENDING_SIZE) {
        append_batch(encoder, out);
        encoder->batched = kind;
        encoder->batch_start_ns = time_ns;
    }
    return time_ns - encoder->batch_start_ns;
}

static void add_sample(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    bool is_full = encoder->samples->len == LARGEST_BATCH;
    struct capture_sample sample = {join_batch(encoder, CAPTURE_BODY_SAMPLES, is_full, event->time_ns, out), 0, 0};
    sample.thread = interner_thread(encoder->interner, &event->thread);
    sample.stack = interner_stack(encoder->interner, event->stack);
    g_array_append_val(encoder->samples, sample);
    g_array_append_val(encoder->weights, event->weight);
    encoder->has_weights |= event->weight != 1;
}

static void append_start(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    struct capture_start start = {
        .wall_time_ns = event->start.wall_time_ns,
        .command_line = interner_string(encoder->interner, event->start.command_line),
        .profile = event->start.profile,
        .period_ns = event->start.period_ns,
        .weight_label = interner_string(encoder->interner, event->start.weight_label),
        .has_returns = event->start.has_returns,
    };
    append_record(encoder, event->time_ns, (struct capture_body){CAPTURE_BODY_START, .start = &start}, out);
}

static struct capture_call call_to_wire(struct capture_encoder *encoder, const struct event *event)
{
    size_t further = MAX(event->call.result_count, 1) - 1;
    return (struct capture_call){
        .is_return = event->kind == EVENT_RETURN,
        .thread = interner_thread(encoder->interner, &event->thread),
        .stack = interner_stack(encoder->interner, event->stack),
        .module = interner_string(encoder->interner, event->call.module),
        .function = interner_string(encoder->interner, event->call.function),
        .arguments = values_to_wire(event->call.arguments, event->call.argument_count, &encoder->arena),
        .arguments_count = event->call.argument_count,
        .is_inlined = event->call.is_inlined,
        .depth = event->call.depth,
        .call_id = event->call.call_id,
        .how = event->call.how,
        .result = values_to_wire(event->call.results, 1, &encoder->arena),
        .further_results = further ? values_to_wire(event->call.results + 1, further, &encoder->arena) : NULL,
        .further_results_count = further,
        .duration_ns = event->call.duration_ns,
    };
}

static void add_call(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    if (event->time_ns >= encoder->window_end_ns) {
        encoder->window_end_ns = event->time_ns + LONGEST_WAIT_NS;
        encoder->window_calls = 0;
    }
    if (++encoder->window_calls <= MAX_SINGLE_CALLS) {
        append_batch(encoder, out);
        struct capture_call call = call_to_wire(encoder, event);
        append_record(encoder, event->time_ns, (struct capture_body){CAPTURE_BODY_CALL, .call = &call}, out);
        return;
    }
    uint32_t delay_ns =
        join_batch(encoder, CAPTURE_BODY_CALLS, call_batch_is_full(encoder->calls), event->time_ns, out);
    struct capture_call call = call_to_wire(encoder, event);
    call_batch_add(encoder->calls, delay_ns, &call);
    arena_reset(&encoder->arena);
}

static void append_totals(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    for (size_t i = 0; i < event->totals.count; i++)
        append_record(encoder, event->time_ns,
                      total_to_wire(event->totals.rows[i], &event->totals, encoder->interner, &encoder->arena), out);
}

static void append_jit(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    struct capture_jit jit = {
        .pid = event->thread.pid,
        .action = event->jit.action,
        .source = event->jit.source,
        .is_bytecode = event->jit.is_bytecode,
        .name = interner_string(encoder->interner, event->jit.name),
        .address = event->jit.address,
        .size = event->jit.size,
        .flags = event->jit.flags,
    };
    append_record(encoder, event->time_ns, (struct capture_body){CAPTURE_BODY_JIT, .jit = &jit}, out);
}

static const struct capture_tally *tallies_of(struct capture_encoder *encoder, const struct tally *tallies,
                                              size_t count)
{
    struct capture_tally *converted = arena_new(&encoder->arena, struct capture_tally, count);
    for (size_t i = 0; i < count; i++) {
        converted[i].count = tallies[i].count;
        converted[i].what = interner_string(encoder->interner, tallies[i].what);
    }
    return converted;
}

static void append_summary(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    struct capture_summary summary = {
        .events = event->summary.events,
        .lost = event->summary.lost,
        .stacks = event->summary.stacks,
        .incomplete = tallies_of(encoder, event->summary.incomplete, event->summary.incomplete_count),
        .incomplete_count = event->summary.incomplete_count,
        .troubles = tallies_of(encoder, event->summary.troubles, event->summary.trouble_count),
        .troubles_count = event->summary.trouble_count,
    };
    append_record(encoder, event->time_ns, (struct capture_body){CAPTURE_BODY_SUMMARY, .summary = &summary}, out);
}

static void append_warning(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    struct capture_warning warning = {interner_string(encoder->interner, event->warning)};
    append_record(encoder, event->time_ns, (struct capture_body){CAPTURE_BODY_WARNING, .warning = &warning}, out);
}

static void append_forget(struct capture_encoder *encoder, uint64_t time_ns, GString *out)
{
    append_batch(encoder, out);
    append_record(encoder, time_ns, (struct capture_body){.kind = CAPTURE_BODY_FORGET}, out);
    interner_destroy(encoder->interner);
    encoder->interner = interner_create();
}

void capture_encode(struct capture_encoder *encoder, const struct event *event, GString *out)
{
    if (interner_size(encoder->interner) >= LARGEST_INTERNER_SIZE)
        append_forget(encoder, event->time_ns, out);
    if (event->kind != EVENT_SAMPLE && event->kind != EVENT_CALL && event->kind != EVENT_RETURN)
        append_batch(encoder, out);
    switch (event->kind) {
    case EVENT_START:
        append_start(encoder, event, out);
        break;
    case EVENT_SAMPLE:
        add_sample(encoder, event, out);
        break;
    case EVENT_CALL:
    case EVENT_RETURN:
        add_call(encoder, event, out);
        break;
    case EVENT_TOTALS:
        append_totals(encoder, event, out);
        break;
    case EVENT_JIT:
        append_jit(encoder, event, out);
        break;
    case EVENT_FORGET_STACKS:
        append_forget(encoder, event->time_ns, out);
        break;
    case EVENT_WARNING:
        append_warning(encoder, event, out);
        break;
    case EVENT_SUMMARY:
        append_summary(encoder, event, out);
        break;
    }
}
