#include "proc/system_calls.h"

#include <glib.h>

static const char *const names[] = {
#include "system_call_names.h"
};

const char *system_call_name(int64_t number)
{
    return (uint64_t)number < G_N_ELEMENTS(names) ? names[number] : NULL;
}
