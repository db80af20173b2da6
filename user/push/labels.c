#include "push/labels.h"

#include <string.h>

#include "base/text.h"
#include "push/workload.h"

/* Pyroscope's default limits, which allow 30 labels in all. It adds some itself. */
enum {
    LONGEST_NAME = 1024,
    LONGEST_VALUE = 2048,
    MOST_GIVEN = 16,
};

static int compare_names(const void *left, const void *right, void *user G_GNUC_UNUSED)
{
    return strcmp(left, right);
}

GTree *labels_create(void)
{
    return g_tree_new_full(compare_names, NULL, g_free, g_free);
}

bool labels_add_given(GTree *labels, const char *text, GError **error)
{
    const char *equals = strchr(text, '=');
    if (!equals || !equals[1])
        return fail(error, STATUS_USAGE, "'%s' is not NAME=VALUE", text);
    g_autofree char *name = g_strndup(text, equals - text);
    const char *value = equals + 1;
    if (!*name || g_ascii_isdigit(*name) || name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")])
        return fail(error, STATUS_USAGE, "'%s' is not a name of letters, digits and _, with no digit first", name);
    if (g_str_has_prefix(name, "__"))
        return fail(error, STATUS_USAGE, "names that begin with __ are the store's own");
    if (strlen(name) > LONGEST_NAME || strlen(value) > LONGEST_VALUE)
        return fail(error, STATUS_USAGE, "a name may have %d bytes, and a value %d", LONGEST_NAME, LONGEST_VALUE);
    if (!g_utf8_validate(value, -1, NULL))
        return fail(error, STATUS_USAGE, "the value of %s is not UTF-8", name);
    if (g_tree_lookup(labels, name))
        return fail(error, STATUS_USAGE, "%s is given twice", name);
    if (g_tree_nnodes(labels) == MOST_GIVEN)
        return fail(error, STATUS_USAGE, "there may be %d labels at most", MOST_GIVEN);
    g_tree_insert(labels, g_steal_pointer(&name), g_strdup(value));
    return true;
}

/* The name of a process or a cgroup has 255 bytes at most, so it fits even with each byte escaped. */
static void add(GTree *labels, const char *name, const char *bytes)
{
    if (bytes && *bytes)
        g_tree_insert(labels, g_strdup(name), text_printable(bytes));
}

static gboolean add_copy(void *name, void *value, void *labels)
{
    g_tree_insert(labels, g_strdup(name), g_strdup(value));
    return FALSE;
}

GTree *labels_of_process(const GTree *given, enum profile_kind profile, const char *process_name, const char *cgroup)
{
    static const char *const profile_names[] = {
        [PROFILE_CPU] = "process_cpu", [PROFILE_OFF_CPU] = "off_cpu", [PROFILE_CALLS] = "calls",
        [PROFILE_WEIGHT] = "weight",   [PROFILE_HEAP] = "memory",     [PROFILE_WALL] = "wall",
    };
    auto_workload workload = workload_of_cgroup(cgroup);
    /* The kernel's threads are numbered after a slash, as in kworker/3:1, and each would be a service. */
    g_autofree char *program = g_strndup(process_name, strcspn(process_name, "/"));
    GTree *labels = labels_create();
    add(labels, "__name__", profile_names[profile]);
    add(labels, "service_name", workload.service ?: *program ? program : "unknown");
    add(labels, "host", g_get_host_name());
    add(labels, "systemd_unit", workload.unit);
    add(labels, "container_id", workload.container_id);
    add(labels, "pod_uid", workload.pod_uid);
    g_tree_foreach((GTree *)given, add_copy, labels);
    return labels;
}
