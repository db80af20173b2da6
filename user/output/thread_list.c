#include "output/thread_list.h"

#include "base/text.h"

static void thread_free(void *thread)
{
    g_free(((struct listed_thread *)thread)->comm);
    g_free(thread);
}

uint32_t thread_list_add(struct thread_list *list, const struct event_thread *thread)
{
    if (!list->threads)
        list->threads = g_ptr_array_new_with_free_func(thread_free);
    void **slot = pair_map_slot(&list->by_id, thread->pid, thread->tid);
    if (!*slot) {
        struct listed_thread first_seen = {list->threads->len, thread->pid, thread->tid, NULL};
        g_ptr_array_add(list->threads, *slot = g_memdup2(&first_seen, sizeof first_seen));
    }
    struct listed_thread *listed = *slot;
    if (g_strcmp0(listed->comm, thread->comm) != 0) {
        g_free(listed->comm);
        listed->comm = g_strdup(thread->comm);
    }
    return listed->number;
}

size_t thread_list_count(const struct thread_list *list)
{
    return list->threads ? list->threads->len : 0;
}

char *thread_list_name(const struct thread_list *list, uint32_t number)
{
    const struct listed_thread *thread = list->threads->pdata[number];
    GString *name = g_string_new(NULL);
    text_append_printable(name, thread->comm && *thread->comm ? thread->comm : "[unknown]", -1);
    g_string_append_printf(name, " %d", thread->pid);
    if (thread->tid != thread->pid)
        g_string_append_printf(name, "/%d", thread->tid);
    return g_string_free(name, FALSE);
}

void thread_list_clear(struct thread_list *list)
{
    g_clear_pointer(&list->threads, g_ptr_array_unref);
    pair_map_clear(&list->by_id);
}
