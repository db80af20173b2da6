#include "capture/reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "capture.fbs.h"
#include "capture/decoder.h"
#include "capture/version.h"

enum {
    IDENTIFIER_OFFSET = FLAT_PREFIX_SIZE + sizeof(uint32_t),
    HEAD_SIZE = IDENTIFIER_OFFSET + FLAT_IDENTIFIER_SIZE,
};

/* Leaves `record` empty at the end of the input. If that comes inside a record, fails with STATUS_OUT_OF_RANGE. */
static bool read_record(FILE *input, GByteArray *record, GError **error)
{
    g_byte_array_set_size(record, HEAD_SIZE);
    g_byte_array_set_size(record, fread(record->data, 1, HEAD_SIZE, input));
    if (record->len == HEAD_SIZE) {
        size_t size = flat_size(record->data);
        if (memcmp(record->data + IDENTIFIER_OFFSET, capture_record_type.identifier, FLAT_IDENTIFIER_SIZE) != 0)
            return fail(error, STATUS_DATA_LOSS, "it is not a capture; snag record and snag trace -w write those");
        if (size < HEAD_SIZE || size > CAPTURE_LARGEST_RECORD)
            return fail(error, STATUS_DATA_LOSS, "a record claims %zu bytes, and the limit is %d", size,
                        CAPTURE_LARGEST_RECORD);
        g_byte_array_set_size(record, size);
        if (fread(record->data + HEAD_SIZE, 1, size - HEAD_SIZE, input) == size - HEAD_SIZE)
            return true;
    }
    if (ferror(input))
        return fail(error, STATUS_DATA_LOSS, "%s", g_strerror(errno));
    return !record->len || fail(error, STATUS_OUT_OF_RANGE, "it is too short to be a capture");
}

/* `offset` becomes that of the first record that was not read. */
static bool read_records(FILE *input, struct capture_decoder *decoder, struct event_sink *sink, uint64_t *offset,
                         GError **error)
{
    g_autoptr(GByteArray) record = g_byte_array_new();
    bool is_pipe = ftello(input) < 0;
    while (read_record(input, record, error)) {
        if (!record->len)
            return *offset || fail(error, STATUS_OUT_OF_RANGE, "it is empty");
        if (!capture_decode(decoder, record->data, record->len, error))
            return false;
        *offset += record->len;
        /* The next record may be a long time coming. */
        if (is_pipe && sink->flush && !sink->flush(sink, 0, error))
            return false;
    }
    return false;
}

bool capture_replay(FILE *input, const char *name, struct event_sink *sink, enum capture_state *state, GError **error)
{
    auto_ptr(capture_decoder) decoder = capture_decoder_create(sink);
    g_autoptr(GError) failure = NULL;
    uint64_t offset = 0;
    read_records(input, decoder, sink, &offset, &failure);
    enum status status = failure ? failure->code : STATUS_OK;
    bool is_damaged = status == STATUS_DATA_LOSS, is_cut = status == STATUS_OUT_OF_RANGE;
    if (failure && (status == STATUS_UNIMPLEMENTED || (!offset && (is_damaged || is_cut))))
        return fail(error, status, "cannot read %s: %s", name, failure->message);
    if (failure && !is_damaged && !is_cut) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }

    bool lacks_summary = capture_decoder_is_in_stream(decoder);
    *state = is_damaged ? CAPTURE_DAMAGED : is_cut || lacks_summary ? CAPTURE_TRUNCATED : CAPTURE_WHOLE;
    if (failure && is_damaged)
        log_warning("%s is damaged at byte %" PRIu64 " (%s); using what comes before", name, offset, failure->message);
    else if (*state == CAPTURE_TRUNCATED)
        log_warning("%s is truncated; using its first %" PRIu64 " bytes, which are whole", name, offset);
    return !lacks_summary || capture_decoder_cut_short(decoder, error);
}
