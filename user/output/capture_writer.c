#include "capture/encoder.h"
#include "output/writer.h"

struct capture_writer {
    struct writer writer;
    struct capture_encoder *encoder;
};

static void write_event(struct writer *writer, const struct event *event)
{
    capture_encode(((struct capture_writer *)writer)->encoder, event, writer->file->buffer);
}

static void flush(struct writer *writer, uint64_t time_ns)
{
    capture_encode_overdue(((struct capture_writer *)writer)->encoder, time_ns, writer->file->buffer);
}

static void destroy(struct writer *writer)
{
    capture_encoder_destroy(((struct capture_writer *)writer)->encoder);
    g_free(writer);
}

struct writer *capture_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct capture_writer *capture = g_new(struct capture_writer, 1);
    *capture = (struct capture_writer){{write_event, flush, destroy, NULL}, capture_encoder_create()};
    return &capture->writer;
}
