#include "capture/decoder.h"

#include "capture/call_batch.h"
#include "capture/dictionary.h"
#include "capture/version.h"
#include "capture/wire_total.h"
#include "capture/wire_value.h"

struct capture_decoder {
    struct event_sink *sink;
    struct dictionary *dictionary;
    struct arena arena; /* for one record */
    bool is_in_stream;
    struct event seen; /* the summary of the stream so far */
};

struct capture_decoder *capture_decoder_create(struct event_sink *sink)
{
    struct capture_decoder *decoder = g_new(struct capture_decoder, 1);
    *decoder = (struct capture_decoder){.sink = sink, .dictionary = dictionary_create()};
    return decoder;
}

void capture_decoder_destroy(struct capture_decoder *decoder)
{
    dictionary_destroy(decoder->dictionary);
    arena_deinit(&decoder->arena);
    g_free(decoder);
}

bool capture_decoder_is_in_stream(const struct capture_decoder *decoder)
{
    return decoder->is_in_stream;
}

static bool is_sound(const struct capture_decoder *decoder, GError **error)
{
    const char *fault = dictionary_fault(decoder->dictionary);
    return !fault || fail(error, STATUS_DATA_LOSS, "%s", fault);
}

static bool emit(struct capture_decoder *decoder, const struct event *event, GError **error)
{
    if (!is_sound(decoder, error))
        return false;
    decoder->seen.time_ns = MAX(decoder->seen.time_ns, event->time_ns);
    decoder->seen.summary.events += event_tally(event);
    decoder->seen.summary.stacks += event->stack != NULL;
    decoder->is_in_stream = event->kind != EVENT_SUMMARY;
    return decoder->sink->write(decoder->sink, event, error);
}

static void forget_definitions(struct capture_decoder *decoder)
{
    dictionary_destroy(decoder->dictionary);
    decoder->dictionary = dictionary_create();
}

static bool check_known(unsigned value, unsigned last, GError **error)
{
    return value <= last || fail(error, STATUS_DATA_LOSS, "an enumeration has the unknown value %u", value);
}

static bool decode_start(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const struct capture_start *start = record->body.start;
    struct event event = {.kind = EVENT_START, .time_ns = record->time_ns};
    event.start = (struct start_event){
        .wall_time_ns = start->wall_time_ns,
        .command_line = dictionary_string(decoder->dictionary, start->command_line),
        .profile = start->profile,
        .period_ns = start->period_ns,
        .weight_label = dictionary_optional_string(decoder->dictionary, start->weight_label),
        .has_returns = start->has_returns,
    };
    decoder->seen = (struct event){.kind = EVENT_SUMMARY};
    return check_known(start->profile, PROFILE_WALL, error) && emit(decoder, &event, error);
}

static bool decode_samples(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const struct capture_samples *batch = record->body.samples;
    if (batch->weights_count && batch->weights_count != batch->samples_count)
        return fail(error, STATUS_DATA_LOSS, "samples and weights differ in number");
    for (size_t i = 0; i < batch->samples_count; i++) {
        struct event event = {
            .kind = EVENT_SAMPLE,
            .time_ns = record->time_ns + batch->samples[i].delay_ns,
            .thread = dictionary_thread(decoder->dictionary, batch->samples[i].thread),
            .stack = dictionary_stack(decoder->dictionary, batch->samples[i].stack),
            .weight = batch->weights_count ? batch->weights[i] : 1,
        };
        if (!emit(decoder, &event, error))
            return false;
    }
    return true;
}

static bool emit_call(struct capture_decoder *decoder, const struct capture_call *call, uint64_t time_ns,
                      struct arena *arena, GError **error)
{
    size_t result_count = call->result ? 1 + call->further_results_count : 0;
    struct wire_value *results = arena_new(arena, struct wire_value, result_count);
    for (size_t i = 0; i < result_count; i++)
        results[i] = i ? call->further_results[i - 1] : *call->result;
    struct event event = {
        .kind = call->is_return ? EVENT_RETURN : EVENT_CALL,
        .time_ns = time_ns,
        .thread = dictionary_thread(decoder->dictionary, call->thread),
        .stack = dictionary_stack(decoder->dictionary, call->stack),
    };
    event.call = (struct call_event){
        .module = dictionary_string(decoder->dictionary, call->module),
        .function = dictionary_string(decoder->dictionary, call->function),
        .arguments = values_from_wire(call->arguments, call->arguments_count, arena),
        .argument_count = call->arguments_count,
        .is_inlined = call->is_inlined,
        .depth = call->depth,
        .call_id = call->call_id,
        .how = call->how,
        .results = values_from_wire(results, result_count, arena),
        .result_count = result_count,
        .duration_ns = call->duration_ns,
    };
    return check_known(call->how, RETURN_UNWOUND, error) && emit(decoder, &event, error);
}

static bool decode_call(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    return emit_call(decoder, record->body.call, record->time_ns, &decoder->arena, error);
}

static bool decode_calls(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    auto_arena arena = {0};
    for (struct capture_calls rest = *record->body.calls; rest.rows_count; arena_reset(&arena)) {
        uint64_t time_ns = record->time_ns + rest.rows->delay_ns;
        struct capture_call call;
        if (!call_batch_take(&rest, &call, &arena, error) || !emit_call(decoder, &call, time_ns, &arena, error))
            return false;
    }
    return true;
}

static bool decode_total(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const struct capture_group *group = record->body.kind == CAPTURE_BODY_GROUP ? record->body.group : NULL;
    const struct capture_count *count = group ? group->totals : record->body.count;
    if (!count)
        return fail(error, STATUS_DATA_LOSS, "a group has no totals");
    struct event event = {EVENT_TOTALS, record->time_ns,
                          .totals = total_from_wire(count, group, decoder->dictionary, &decoder->arena)};
    return emit(decoder, &event, error);
}

static bool decode_jit(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const struct capture_jit *jit = record->body.jit;
    struct event event = {.kind = EVENT_JIT, .time_ns = record->time_ns, .thread.pid = jit->pid};
    event.jit = (struct jit_event){
        .action = jit->action,
        .source = jit->source,
        .is_bytecode = jit->is_bytecode,
        .name = dictionary_string(decoder->dictionary, jit->name),
        .address = jit->address,
        .size = jit->size,
        .flags = jit->flags,
    };
    return check_known(jit->action, JIT_REMOVED, error) && check_known(jit->source, JIT_SOURCE_JITDUMP, error) &&
           emit(decoder, &event, error);
}

static const struct tally *tallies_of(struct capture_decoder *decoder, const struct capture_tally *tallies,
                                      size_t count)
{
    struct tally *converted = arena_new(&decoder->arena, struct tally, count);
    for (size_t i = 0; i < count; i++)
        converted[i] = (struct tally){dictionary_string(decoder->dictionary, tallies[i].what), tallies[i].count};
    return converted;
}

static bool decode_summary(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const struct capture_summary *summary = record->body.summary;
    struct event event = {.kind = EVENT_SUMMARY, .time_ns = record->time_ns};
    event.summary = (struct summary_event){
        .events = summary->events,
        .lost = summary->lost,
        .stacks = summary->stacks,
        .incomplete = tallies_of(decoder, summary->incomplete, summary->incomplete_count),
        .incomplete_count = summary->incomplete_count,
        .troubles = tallies_of(decoder, summary->troubles, summary->troubles_count),
        .trouble_count = summary->troubles_count,
    };
    return emit(decoder, &event, error);
}

static bool decode_warning(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    const char *text = dictionary_string(decoder->dictionary, record->body.warning->text);
    return emit(decoder, &(struct event){.kind = EVENT_WARNING, .time_ns = record->time_ns, .warning = text}, error);
}

static bool decode_forget(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    if (!emit(decoder, &(struct event){.kind = EVENT_FORGET_STACKS, .time_ns = record->time_ns}, error))
        return false;
    forget_definitions(decoder);
    return true;
}

bool capture_decoder_cut_short(struct capture_decoder *decoder, GError **error)
{
    struct event event = decoder->seen;
    event.summary.troubles = &(struct tally){"captures cut short, whose losses are unknown", 1};
    event.summary.trouble_count = 1;
    decoder->is_in_stream = false;
    return decoder->sink->write(decoder->sink, &event, error);
}

static bool decode_body(struct capture_decoder *decoder, const struct capture_record *record, GError **error)
{
    static bool (*const decoders[])(struct capture_decoder *, const struct capture_record *, GError **) = {
        [CAPTURE_BODY_START] = decode_start,     [CAPTURE_BODY_SAMPLES] = decode_samples,
        [CAPTURE_BODY_CALL] = decode_call,       [CAPTURE_BODY_COUNT] = decode_total,
        [CAPTURE_BODY_JIT] = decode_jit,         [CAPTURE_BODY_FORGET] = decode_forget,
        [CAPTURE_BODY_SUMMARY] = decode_summary, [CAPTURE_BODY_WARNING] = decode_warning,
        [CAPTURE_BODY_GROUP] = decode_total,     [CAPTURE_BODY_CALLS] = decode_calls,
    };
    if (!record->body.kind || record->body.kind >= G_N_ELEMENTS(decoders))
        return true;
    /* All members are one pointer. */
    if (!record->body.start)
        return fail(error, STATUS_DATA_LOSS, "a record has no body");
    return decoders[record->body.kind](decoder, record, error);
}

/* Looks at nothing else, as the rest of a newer record may be anything. */
static bool check_version(struct capture_decoder *decoder, const void *bytes, size_t size, GError **error)
{
    const struct capture_preamble *preamble = flat_unpack(&capture_preamble_type, bytes, size, &decoder->arena, NULL);
    if (preamble && preamble->version > CAPTURE_VERSION)
        return fail(error, STATUS_UNIMPLEMENTED,
                    "its format is version %u, and this snag reads up to version %d; "
                    "use a newer snag",
                    preamble->version, CAPTURE_VERSION);
    return true;
}

bool capture_decode(struct capture_decoder *decoder, const void *bytes, size_t size, GError **error)
{
    g_autoptr(GError) damage = NULL;
    arena_reset(&decoder->arena);
    const struct capture_record *record = flat_unpack(&capture_record_type, bytes, size, &decoder->arena, &damage);
    if ((!record || record->version) && !check_version(decoder, bytes, size, error))
        return false;
    if (!record)
        return fail(error, STATUS_DATA_LOSS, "%s", damage->message);
    if (record->body.kind == CAPTURE_BODY_START) {
        if (decoder->is_in_stream && !capture_decoder_cut_short(decoder, error))
            return false;
        forget_definitions(decoder);
    } else if (!decoder->is_in_stream) {
        return fail(error, STATUS_DATA_LOSS, "a record comes before the start or after the end");
    }
    if (record->definitions)
        dictionary_define(decoder->dictionary, record->definitions);
    return is_sound(decoder, error) && decode_body(decoder, record, error);
}
