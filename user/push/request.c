#include "push/request.h"

#include <string.h>

#include "output/protobuf.h"

enum {
    REQUEST_SERIES = 1,

    SERIES_LABEL = 1,
    SERIES_SAMPLE = 2,

    LABEL_NAME = 1,
    LABEL_VALUE = 2,

    SAMPLE_PROFILE = 1,
    SAMPLE_ID = 2,
};

struct push_request *push_request_create(void)
{
    return g_memdup2(&(struct push_request){.body = g_string_new(NULL)}, sizeof(struct push_request));
}

void push_request_destroy(struct push_request *request)
{
    g_string_free(request->body, TRUE);
    g_free(request);
}

static gboolean put_label(void *name, void *value, void *out)
{
    g_autoptr(GString) label = g_string_new(NULL);
    put_bytes(label, LABEL_NAME, name, strlen(name));
    put_bytes(label, LABEL_VALUE, value, strlen(value));
    put_message(out, SERIES_LABEL, label);
    return FALSE;
}

GBytes *push_encode_labels(GTree *labels)
{
    GString *out = g_string_new(NULL);
    g_tree_foreach(labels, put_label, out);
    return g_string_free_to_bytes(out);
}

/* gzip ends with it. */
size_t push_plain_size(const GString *profile)
{
    uint32_t size;
    memcpy(&size, profile->str + profile->len - sizeof size, sizeof size);
    return GUINT32_FROM_LE(size);
}

void push_request_add(struct push_request *request, GBytes *labels, const GString *profile, uint64_t samples)
{
    g_autofree char *id = g_uuid_string_random();
    g_autoptr(GString) sample = g_string_new(NULL);
    put_bytes(sample, SAMPLE_PROFILE, profile->str, profile->len);
    put_bytes(sample, SAMPLE_ID, id, strlen(id));
    g_autoptr(GString) series = g_string_new_len(g_bytes_get_data(labels, NULL), g_bytes_get_size(labels));
    put_message(series, SERIES_SAMPLE, sample);
    put_message(request->body, REQUEST_SERIES, series);
    request->count.profiles++;
    request->count.samples += samples;
    request->plain_size += push_plain_size(profile);
}
