#include "push/workload.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#define HEXADECIMAL "0123456789abcdef"
#define LXC_PREFIX "lxc.payload."

enum {
    CONTAINER_ID_LENGTH = 64,
    POD_UID_LENGTH = 36,
    STATIC_POD_UID_LENGTH = 32,
};

/* As in ID, docker-ID.scope, cri-containerd-ID.scope and SLICE:cri-containerd:ID. conmon only watches a container. */
static char *container_in(const char *name)
{
    if (g_str_has_prefix(name, LXC_PREFIX) && name[strlen(LXC_PREFIX)])
        return g_strdup(name + strlen(LXC_PREFIX));
    size_t end = strlen(name) - (g_str_has_suffix(name, ".scope") ? strlen(".scope") : 0);
    if (end < CONTAINER_ID_LENGTH || strstr(name, "-conmon-"))
        return NULL;
    const char *id = name + end - CONTAINER_ID_LENGTH;
    bool is_id = strspn(id, HEXADECIMAL) == CONTAINER_ID_LENGTH && (id == name || strchr("-:", id[-1]));
    return is_id ? g_strndup(id, CONTAINER_ID_LENGTH) : NULL;
}

/* As in podUID and kubepods-burstable-podUID.slice, where underscores stand for the dashes. */
static char *pod_in(const char *name)
{
    const char *word = g_str_has_prefix(name, "pod") ? name : strstr(name, "-pod");
    if (!word)
        return NULL;
    const char *uid = strstr(word, "pod") + strlen("pod");
    size_t length = strspn(uid, HEXADECIMAL "-_");
    bool is_uid = (length == POD_UID_LENGTH || length == STATIC_POD_UID_LENGTH) && (!uid[length] || uid[length] == '.');
    return is_uid ? g_strdelimit(g_strndup(uid, length), "_", '-') : NULL;
}

static void replace(char **owner, char *text)
{
    g_free(*owner);
    *owner = text;
}

static void note_unit(struct workload *workload, const char *name)
{
    bool is_service = g_str_has_suffix(name, ".service");
    if (!is_service && !g_str_has_suffix(name, ".scope"))
        return;
    size_t length = is_service ? MIN(strcspn(name, "@"), strlen(name) - strlen(".service")) : 0;
    replace(&workload->unit, g_strdup(name));
    replace(&workload->service, length ? g_strndup(name, length) : NULL);
}

/* A container can name the cgroups below its own, so the outermost counts; but a node may itself be a container. */
struct workload workload_of_cgroup(const char *path)
{
    struct workload workload = {0};
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    bool is_kubernetes = false;
    for (char **name = names; *name; name++) {
        is_kubernetes |= strstr(*name, "kubepods") != NULL;
        if (is_kubernetes && !workload.pod_uid) {
            char *uid = pod_in(*name);
            if (uid)
                workload_deinit(&workload);
            workload.pod_uid = uid;
        }
        g_autofree char *container = container_in(*name);
        if (!container) {
            note_unit(&workload, *name);
        } else if (!workload.container_id) {
            workload.container_id = g_steal_pointer(&container);
            replace(&workload.unit, NULL);
            replace(&workload.service, NULL);
        }
    }
    return workload;
}

void workload_deinit(struct workload *workload)
{
    g_free(workload->unit);
    g_free(workload->container_id);
    g_free(workload->pod_uid);
    g_free(workload->service);
    *workload = (struct workload){0};
}
