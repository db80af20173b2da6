/* A capture, read into every format that can be written to a device, and every view; some are filtered. */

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
    /* These come last, since one that does not find its function fails. */
    const struct view_options views[] = {{.is_inverted = true}, {.callers = "main"}, {.annotated = "main"}};
    for (size_t i = 0; i < G_N_ELEMENTS(views); i++) {
        struct output_options options = {FORMAT_TOP, .path = "/dev/null", .by_thread = i == 1, .view = views[i]};
        all = output_tee(all, output_open(&options, NULL));
    }
    return all;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct event_sink *output = open_all_formats();
    g_autoptr(GRegex) regex = g_regex_new("^s", 0, 0, NULL);
    g_autoptr(GPtrArray) ignored = g_ptr_array_new();
    g_ptr_array_add(ignored, regex);
    struct event_filter filter = {0};
    if (size / 8 % 2)
        filter = (struct event_filter){.from_ns = 1000, .frames = {.ignored = ignored, .drops_kernel = true}};
    auto_ptr(merge) merge = merge_create(&filter, output);
    FILE *input = fmemopen((void *)bytes, size, "r");
    enum capture_state state;
    if (capture_replay(input, "input", merge_input(merge), &state, NULL))
        merge_finish(merge, NULL);
    fclose(input);
    output->destroy(output);
    return 0;
}
