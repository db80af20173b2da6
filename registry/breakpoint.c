#include "registry/breakpoint.h"

void breakpoint_init(struct breakpoint *breakpoint, uint64_t id, const char *text, enum breakpoint_action action)
{
    *breakpoint = (struct breakpoint){
        .id = id, .text = g_strdup(text), .action = action, .contexts = g_hash_table_new(NULL, NULL)};
}

void breakpoint_deinit(struct breakpoint *breakpoint)
{
    g_clear_pointer(&breakpoint->text, g_free);
    g_clear_pointer(&breakpoint->contexts, g_hash_table_unref);
}

void breakpoint_resolve(struct breakpoint *breakpoint, struct context *context)
{
    g_hash_table_add(breakpoint->contexts, context);
    breakpoint->ever_resolved = true;
}

void breakpoint_unresolve(struct breakpoint *breakpoint, struct context *context)
{
    g_hash_table_remove(breakpoint->contexts, context);
}

bool breakpoint_take_hit(struct breakpoint *breakpoint)
{
    breakpoint->hit_count++;
    if (breakpoint->ignore_count) {
        breakpoint->ignore_count--;
        return false;
    }
    if (breakpoint->action != BREAKPOINT_STOP || breakpoint->is_spent)
        return false;
    breakpoint->is_spent = breakpoint->one_shot;
    return true;
}

void breakpoint_carry_over(struct breakpoint *to, const struct breakpoint *from)
{
    to->hit_count = from->hit_count;
    to->ignore_count = from->ignore_count;
    to->one_shot = from->one_shot;
}
