#include "output/thread_stacks.h"

#include <inttypes.h>

#include "arch/system_calls.h"
#include "output/json.h"
#include "output/text.h"

enum {
    LISTED_RANGES = 12
};

static const char *state_name(char state)
{
    switch (state) {
    case 'S':
        return "sleeping";
    case 'D':
        return "uninterruptible";
    case 'T':
        return "stopped";
    case 't':
        return "traced";
    default:
        return "running";
    }
}

/* Caller frees. */
static char *describe_system_call(int64_t number)
{
    return number < 0 ? NULL : system_call_label(number);
}

static void append_goroutine_json(GString *out, const struct thread_stack *goroutine)
{
    json_begin_event(out, "goroutine");
    append_signed(json_key(out, "pid"), goroutine->thread.pid);
    append_unsigned(json_key(out, "id"), goroutine->goroutine);
    json_append_string(json_key(out, "state"), goroutine->goroutine_state);
    json_append_stack(json_key(out, "stack"), goroutine->user);
    json_end_event(out);
}

void thread_stacks_append_json(struct output_file *file, const struct thread_stack *threads, size_t count)
{
    GString *out = file->buffer;
    for (const struct thread_stack *thread = threads; thread < threads + count; thread++) {
        output_file_spill(file);
        if (thread->goroutine_state) {
            append_goroutine_json(out, thread);
            continue;
        }
        g_autofree char *system_call = describe_system_call(thread->system_call);
        json_begin_event(out, "stack");
        json_append_thread(out, &thread->thread);
        json_append_string(json_key(out, "state"), state_name(thread->state));
        json_append_string(json_key(out, "syscall"), system_call);
        json_append_stack(json_key(out, "stack"), thread->user);
        json_append_stack(json_key(out, "kernel_stack"), thread->kernel);
        append_unsigned(json_key(out, "frozen_ns"), 0);
        json_end_event(out);
    }
}

static guint hash_place(const void *key)
{
    const struct thread_stack *thread = key;
    return g_direct_hash(thread->user) * 31 + g_direct_hash(thread->kernel);
}

static gboolean are_at_one_place(const void *first, const void *second)
{
    const struct thread_stack *a = first, *b = second;
    return a->user == b->user && a->kernel == b->kernel && a->state == b->state && a->system_call == b->system_call &&
           !g_strcmp0(a->goroutine_state, b->goroutine_state);
}

/* A new array of arrays of the threads that are at one place, in the order of their first. */
static GPtrArray *group(const struct thread_stack *threads, size_t count)
{
    GPtrArray *groups = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) by_place = g_hash_table_new(hash_place, are_at_one_place);
    for (size_t i = 0; i < count; i++) {
        GPtrArray *members = g_hash_table_lookup(by_place, &threads[i]);
        if (!members) {
            g_ptr_array_add(groups, members = g_ptr_array_new());
            g_hash_table_insert(by_place, (void *)&threads[i], members);
        }
        g_ptr_array_add(members, (void *)&threads[i]);
    }
    return groups;
}

static const struct event_thread *member(const GPtrArray *members, size_t index)
{
    return &((const struct thread_stack *)members->pdata[index])->thread;
}

static bool shares_name_with_next(const GPtrArray *members, size_t index)
{
    return index + 1 < members->len && g_str_equal(member(members, index)->comm, member(members, index + 1)->comm);
}

/* worker 11-14 17, flusher 20 */
static void append_members(GString *out, const GPtrArray *members)
{
    for (size_t i = 0; i < members->len; i++) {
        if (i == 0 || !shares_name_with_next(members, i - 1)) {
            append(out, i ? ", " : "");
            text_append_printable(out, member(members, i)->comm, -1);
        }
        pid_t first = member(members, i)->tid;
        while (shares_name_with_next(members, i) && member(members, i + 1)->tid == member(members, i)->tid + 1)
            i++;
        g_string_append_printf(out, " %d", first);
        if (member(members, i)->tid != first)
            g_string_append_printf(out, "-%d", member(members, i)->tid);
    }
}

static uint64_t goroutine_at(const GPtrArray *members, size_t index)
{
    return ((const struct thread_stack *)members->pdata[index])->goroutine;
}

static void append_goroutines(GString *out, const GPtrArray *members, bool colour)
{
    const struct thread_stack *first = members->pdata[0];
    text_set_style(out, STYLE_BOLD, colour);
    g_string_append_printf(out, "%u goroutine%s of process %d:", members->len, members->len == 1 ? "" : "s",
                           first->thread.pid);
    size_t i = 0;
    for (size_t ranges = 0; i < members->len && ranges < LISTED_RANGES; i++, ranges++) {
        size_t start = i;
        while (i + 1 < members->len && goroutine_at(members, i + 1) == goroutine_at(members, i) + 1)
            i++;
        g_string_append_printf(out, " %" PRIu64, goroutine_at(members, start));
        if (i > start)
            g_string_append_printf(out, "-%" PRIu64, goroutine_at(members, i));
    }
    append(out, i < members->len ? " ..." : "");
    text_set_style(out, STYLE_PLAIN, colour);
    append(out, "\n  ");
    text_append_printable(out, first->goroutine_state, -1);
    append(out, "\n");
    text_append_stack(out, first->user, 2, false, colour);
}

static void append_group(GString *out, const GPtrArray *members, bool folds, bool colour)
{
    const struct thread_stack *first = members->pdata[0];
    if (first->goroutine_state)
        return append_goroutines(out, members, colour);
    text_set_style(out, STYLE_BOLD, colour);
    if (members->len == 1) {
        g_string_append_printf(out, "thread %d of process %d: ", first->thread.tid, first->thread.pid);
        text_append_printable(out, first->thread.comm, -1);
    } else {
        g_string_append_printf(out, "%u threads of process %d: ", members->len, first->thread.pid);
        append_members(out, members);
    }
    text_set_style(out, STYLE_PLAIN, colour);
    g_autofree char *system_call = describe_system_call(first->system_call);
    g_string_append_printf(out, "\n  %s%s%s\n", state_name(first->state), system_call ? " in " : "", system_call ?: "");
    for (const struct stack *node = first->kernel; node; node = node->caller) {
        append(out, "  [k] ");
        text_append_function(out, node->frame->function, FRAME_KERNEL, colour);
        append(out, "\n");
    }
    text_append_stack(out, first->user, 2, folds, colour);
}

void thread_stacks_append_text(struct output_file *file, const struct thread_stack *threads, size_t count,
                               bool is_first, bool folds)
{
    g_autoptr(GPtrArray) groups = group(threads, count);
    for (size_t i = 0; i < groups->len; i++) {
        append(file->buffer, i || !is_first ? "\n" : "");
        append_group(file->buffer, groups->pdata[i], folds, file->colour);
        output_file_spill(file);
    }
}
