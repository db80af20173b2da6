#include "top/save.h"

#include <sys/stat.h>

#include "capture/reader.h"
#include "output/merge.h"
#include "output/output.h"
#include "output/rotated_names.h"

static bool replay(const struct slice *slice, struct event_sink *sink, GError **error)
{
    FILE *input = fmemopen(slice->capture->str, slice->capture->len, "r");
    if (!input)
        return fail_errno(error, "cannot save");
    enum capture_state state;
    bool is_read = capture_replay(input, "the window", sink, &state, error);
    fclose(input);
    return is_read;
}

bool window_save(const GPtrArray *window, const char *path, bool all_frames, GError **error)
{
    struct output_options options = {output_format_of_path(path, FORMAT_CAPTURE), path, .all_frames = all_frames};
    auto_ptr(event_sink) output = output_open(&options, error);
    if (!output)
        return false;
    struct event_filter everything = {0};
    auto_ptr(merge) merge = merge_create(&everything, output);
    for (size_t i = 0; i < window->len; i++) {
        if (!replay(window->pdata[i], merge_input(merge), error))
            return false;
    }
    return merge_finish(merge, error);
}

char *window_fresh_path(void)
{
    struct rotated_name name = rotated_name_now();
    for (struct stat status;;) {
        name.number++;
        g_autofree char *path = rotated_name_format("snag-top.data", &name);
        if (lstat(path, &status) != 0)
            return g_steal_pointer(&path);
    }
}
