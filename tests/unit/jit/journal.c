#include "tests/unit/jit/journal.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <sys/mman.h>

static void added(void *user, struct jit_object *object, uint64_t time_ns)
{
    struct journal *journal = user;
    g_string_append_printf(journal->text, "+%s %" PRIx64 " %" PRIx64 " @%" PRIu64 "\n", object->name,
                           object->symbols[0].address, object->symbols[0].size, time_ns);
    g_clear_pointer(&journal->last_added, jit_object_unref);
    journal->last_added = jit_object_ref(object);
}

static void removed(void *user, struct jit_object *object, uint64_t time_ns)
{
    g_string_append_printf(((struct journal *)user)->text, "-%s @%" PRIu64 "\n", object->name, time_ns);
}

static void moved(void *user, uint64_t from, uint64_t to, uint64_t time_ns)
{
    g_string_append_printf(((struct journal *)user)->text, "%" PRIx64 ">%" PRIx64 " @%" PRIu64 "\n", from, to, time_ns);
}

static void trouble(void *user, const char *what)
{
    g_string_append_printf(((struct journal *)user)->text, "!%s\n", what);
}

struct journal *journal_create(void)
{
    struct journal *journal = g_new0(struct journal, 1);
    journal->listener = (struct jit_listener){added, removed, moved, trouble, journal, NULL};
    journal->text = g_string_new("");
    return journal;
}

void journal_destroy(struct journal *journal)
{
    g_clear_pointer(&journal->last_added, jit_object_unref);
    g_string_free(journal->text, true);
    g_free(journal);
}

int scratch_file(void)
{
    int fd = memfd_create("scratch", 0);
    cr_assert_geq(fd, 0);
    return fd;
}

void append(int fd, const void *bytes, size_t size)
{
    cr_assert_eq(write(fd, bytes, size), (ssize_t)size);
}
