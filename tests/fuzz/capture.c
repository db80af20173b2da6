/* A capture, read into every format that can be written to a device. */

#include "capture/reader.h"
#include "output/merge.h"
#include "output/output.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static struct event_sink *open_all_formats(void)
{
    struct event_sink *all = NULL;
    for (enum output_format format = FORMAT_TEXT; format <= FORMAT_CAPTURE; format++) {
        struct event_sink *one = output_open(&(struct output_options){format, .path = "/dev/null"}, NULL);
        if (one)
            all = all ? output_tee(all, one) : one;
    }
    return all;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct event_sink *output = open_all_formats();
    auto_ptr(merge) merge = merge_create(&(struct event_filter){0}, output);
    FILE *input = fmemopen((void *)bytes, size, "r");
    enum capture_state state;
    if (capture_replay(input, "input", merge_input(merge), &state, NULL))
        merge_finish(merge, NULL);
    fclose(input);
    output->destroy(output);
    return 0;
}
