#include "probe/plan_notes.h"

#include <inttypes.h>

void plan_refuse(struct plan *plan, const char *name, uint64_t address, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    struct refusal refusal = {arena_strdup(&plan->arena, name), address, arena_strdup(&plan->arena, reason)};
    g_array_append_val(plan->refused, refusal);
    g_ptr_array_add(plan->refusals, g_strdup_printf("cannot probe %s at %s+0x%" PRIx64 ": %s", name,
                                                    binary_name(plan->binary), address, reason));
}

void plan_notice(struct plan *plan, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *notice = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!g_ptr_array_find_with_equal_func(plan->notices, notice, g_str_equal, NULL))
        g_ptr_array_add(plan->notices, g_steal_pointer(&notice));
}
