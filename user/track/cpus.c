#include "track/cpus.h"

#include <glib.h>

struct cpus {
    char *online; /* as the kernel lists them; NULL without sysfs */
};

struct cpus *cpus_create(void)
{
    struct cpus *cpus = g_new0(struct cpus, 1);
    cpus_have_changed(cpus);
    return cpus;
}

void cpus_destroy(struct cpus *cpus)
{
    g_free(cpus->online);
    g_free(cpus);
}

bool cpus_have_changed(struct cpus *cpus)
{
    g_autofree char *before = g_steal_pointer(&cpus->online);
    g_file_get_contents("/sys/devices/system/cpu/online", &cpus->online, NULL, NULL);
    return before && cpus->online && !g_str_equal(before, cpus->online);
}
