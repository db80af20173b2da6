/* A stream gives the same messages whether it comes whole or in two pieces. */
#include <stdint.h>
#include <stdlib.h>

#include "dap/frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* False if the stream cannot be read on. */
static bool take_all(GString *input, GString *output)
{
    for (;;) {
        g_autoptr(GError) error = NULL;
        json_auto_t *message = dap_frame_take(input, &error);
        if (message)
            dap_frame_append(output, message);
        else if (!error || error->code != STATUS_INVALID_ARGUMENT)
            return !error;
    }
}

static GString *read_stream(const char *bytes, size_t size, size_t cut)
{
    g_autoptr(GString) input = g_string_new_len(bytes, cut);
    GString *output = g_string_new(NULL);
    if (take_all(input, output))
        take_all(g_string_append_len(input, bytes + cut, size - cut), output);
    return output;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) whole = read_stream((const char *)data, size, size);
    g_autoptr(GString) halves = read_stream((const char *)data, size, size / 2);
    if (!g_string_equal(whole, halves))
        abort();
    return 0;
}
