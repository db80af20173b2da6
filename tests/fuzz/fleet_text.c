/* Each text that a long-running recorder parses: a URL, settings, a label, a cgroup's path and a file's name. */
#include <stdint.h>
#include <string.h>

#include "output/rotated_names.h"
#include "push/address.h"
#include "push/config.h"
#include "push/labels.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static gboolean check_label(void *name G_GNUC_UNUSED, void *value, void *user G_GNUC_UNUSED)
{
    g_assert(*(char *)value && g_utf8_validate(value, -1, NULL));
    return FALSE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = size ? (const char *)data : "";
    g_autofree char *text = g_strndup(bytes, size);

    auto_ptr(push_address) address = push_address_parse(text, NULL);
    g_assert(!address || (g_str_has_prefix(address->endpoint, "http") && !strpbrk(address->endpoint, "@?# \r\n")));

    auto_ptr(push_config) config = g_new0(struct push_config, 1);
    push_config_parse(config, bytes, size, NULL);
    for (int setting = 0; setting < PUSH_SETTING_COUNT; setting++)
        g_assert(!config->values[setting] || !strpbrk(config->values[setting], "\r\n"));

    g_autoptr(GTree) given = labels_create();
    labels_add_given(given, text, NULL);
    g_autoptr(GTree) labels = labels_of_process(given, PROFILE_CPU, text, text);
    g_assert(g_tree_lookup(labels, "service_name"));
    g_tree_foreach(labels, check_label, NULL);

    struct rotated_name name;
    if (rotated_name_parse("folder/cpu.pb.gz", text, &name))
        g_assert(g_regex_match_simple("^cpu\\.\\d+T\\d{6}Z\\.\\d{4,}\\.pb\\.gz$", text, G_REGEX_DOLLAR_ENDONLY, 0));
    return 0;
}
