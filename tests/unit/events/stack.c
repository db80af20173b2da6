#include "events/stack.h"

#include <criterion/criterion.h>
#include <glib.h>

static const struct frame *frame_named(struct stack_table *table, const char *name, uint64_t address)
{
    g_autofree char *function = g_strdup(name), *path = g_strdup("/bin/app");
    struct frame_module module = {.name = "app", .path = path, .build_id = ""};
    return stack_table_frame(table, &(struct frame){.function = function, .module = &module, .address = address});
}

Test(stack_table, equal_stacks_are_one_pointer_and_ids_have_no_gaps)
{
    struct stack_table *table = stack_table_create();
    const struct frame *main = frame_named(table, "main", 1), *a = frame_named(table, "f", 2),
                       *b = frame_named(table, "f", 3);
    cr_assert(main->id == 1 && a->id == 2 && b->id == 3 && a->module == b->module && a->module->id == 1);
    cr_assert_eq(frame_named(table, "f", 2), a);
    cr_assert_str_eq(a->module->path, "/bin/app");
    for (int round = 0; round < 2; round++) {
        const struct stack *root = stack_table_push(table, NULL, main);
        const struct stack *first = stack_table_push(table, root, a), *second = stack_table_push(table, root, b);
        cr_assert(root->id == 1 && first->id == 2 && second->id == 3);
        cr_assert(second->depth == 2 && second->caller == root && second->frame == b);
        cr_assert_eq(stack_table_push(table, first, a)->id, 4);
        cr_assert_eq(stack_table_push(table, NULL, a)->id, 5);
    }
    stack_table_destroy(table);
}

Test(stack_table, an_incomplete_stack_has_a_root_of_its_own)
{
    struct stack_table *table = stack_table_create();
    cr_assert_eq(stack_table_size(table), 0);
    const struct stack *truncated = stack_table_truncated(table);
    cr_assert(truncated->id == 1 && truncated->frame->kind == FRAME_TRUNCATED && !truncated->caller);
    cr_assert_str_eq(truncated->frame->function, "[truncated]");
    cr_assert_gt(stack_table_size(table), 0);
    const struct frame *main = frame_named(table, "main", 1);
    cr_assert(stack_is_incomplete(stack_table_push(table, truncated, main)));
    cr_assert_not(stack_is_incomplete(stack_table_push(table, NULL, main)) || stack_is_incomplete(NULL));
    stack_table_destroy(table);
}
