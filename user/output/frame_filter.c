#include "output/frame_filter.h"

#include "base/text.h"

enum finding {
    IS_KNOWN = 1 << 0,
    HAS_FOCUSED = 1 << 1,
    HAS_IGNORED = 1 << 2,
};

struct frame_filter {
    const struct frame_rules *rules;
    GHashTable *by_name;  /* a copy of a function's name -> its findings */
    GArray *by_stack;     /* a byte of findings for each id */
    GHashTable *by_call;  /* the id of a call that has yet to return -> its findings */
    GPtrArray *unchecked; /* the inner nodes of one stack */
    GPtrArray *rows;
};

struct frame_filter *frame_filter_create(const struct frame_rules *rules)
{
    struct frame_filter *filter = g_new(struct frame_filter, 1);
    *filter = (struct frame_filter){
        .rules = rules,
        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .by_stack = g_array_new(false, true, sizeof(uint8_t)),
        .by_call = g_hash_table_new(NULL, NULL),
        .unchecked = g_ptr_array_new(),
        .rows = g_ptr_array_new(),
    };
    return filter;
}

void frame_filter_destroy(struct frame_filter *filter)
{
    g_hash_table_unref(filter->by_name);
    g_array_unref(filter->by_stack);
    g_hash_table_unref(filter->by_call);
    g_ptr_array_unref(filter->unchecked);
    g_ptr_array_unref(filter->rows);
    g_free(filter);
}

static bool matches_any(const GPtrArray *regexes, const char *name)
{
    for (size_t i = 0; regexes && i < regexes->len; i++) {
        if (g_regex_match(regexes->pdata[i], name, 0, NULL))
            return true;
    }
    return false;
}

/* A name is matched as reports show it, which is also valid UTF-8. */
static unsigned findings_of_name(struct frame_filter *filter, const char *name)
{
    unsigned findings = GPOINTER_TO_UINT(g_hash_table_lookup(filter->by_name, name));
    if (findings)
        return findings;
    g_autofree char *shown = text_printable(*name ? name : "[unknown]");
    findings = IS_KNOWN | (matches_any(filter->rules->focused, shown) ? HAS_FOCUSED : 0) |
               (matches_any(filter->rules->ignored, shown) ? HAS_IGNORED : 0);
    g_hash_table_insert(filter->by_name, g_strdup(name), GUINT_TO_POINTER(findings));
    return findings;
}

static uint8_t *slot_of_stack(struct frame_filter *filter, const struct stack *stack)
{
    if (stack->id >= filter->by_stack->len)
        g_array_set_size(filter->by_stack, stack->id + 1);
    return &g_array_index(filter->by_stack, uint8_t, stack->id);
}

/* Each node of the tree of stacks is looked at once, however many stacks pass through it. */
static unsigned findings_of_stack(struct frame_filter *filter, const struct stack *stack)
{
    for (; stack && !*slot_of_stack(filter, stack); stack = stack->caller)
        g_ptr_array_add(filter->unchecked, (void *)stack);
    unsigned findings = stack ? *slot_of_stack(filter, stack) : IS_KNOWN;
    while (filter->unchecked->len) {
        stack = g_ptr_array_steal_index(filter->unchecked, filter->unchecked->len - 1);
        findings |= findings_of_name(filter, stack->frame->function);
        *slot_of_stack(filter, stack) = findings;
    }
    return findings;
}

static unsigned findings_of_call(struct frame_filter *filter, const struct event *event)
{
    void *id = GSIZE_TO_POINTER(event->call.call_id), *of_call;
    if (event->kind == EVENT_RETURN && g_hash_table_steal_extended(filter->by_call, id, NULL, &of_call))
        return GPOINTER_TO_UINT(of_call);
    unsigned findings = findings_of_stack(filter, event->stack) | findings_of_name(filter, event->call.function);
    if (event->kind == EVENT_CALL && id)
        g_hash_table_insert(filter->by_call, id, GUINT_TO_POINTER(findings));
    return findings;
}

static bool passes(const struct frame_filter *filter, unsigned findings)
{
    return (!filter->rules->focused || findings & HAS_FOCUSED) && !(findings & HAS_IGNORED);
}

static bool pick_rows(struct frame_filter *filter, struct totals_event *totals)
{
    g_ptr_array_set_size(filter->rows, 0);
    for (size_t i = 0; i < totals->count; i++) {
        if (passes(filter, findings_of_name(filter, totals->rows[i]->function)))
            g_ptr_array_add(filter->rows, (void *)totals->rows[i]);
    }
    totals->rows = (const struct total *const *)filter->rows->pdata;
    totals->count = filter->rows->len;
    return totals->count > 0;
}

static bool pick(struct frame_filter *filter, struct event *event)
{
    switch (event->kind) {
    case EVENT_SAMPLE:
        return passes(filter, findings_of_stack(filter, event->stack));
    case EVENT_CALL:
    case EVENT_RETURN:
        return passes(filter, findings_of_call(filter, event));
    case EVENT_TOTALS:
        return pick_rows(filter, &event->totals);
    default:
        return true;
    }
}

bool frame_filter_apply(struct frame_filter *filter, struct event *event)
{
    if ((filter->rules->focused || filter->rules->ignored) && !pick(filter, event))
        return false;
    if (filter->rules->drops_kernel)
        event->stack = stack_without_kernel(event->stack);
    return true;
}

void frame_filter_forget(struct frame_filter *filter)
{
    g_array_set_size(filter->by_stack, 0);
}

const struct stack *stack_without_kernel(const struct stack *stack)
{
    while (stack && stack->frame->kind == FRAME_KERNEL)
        stack = stack->caller;
    return stack;
}
