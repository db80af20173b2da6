#include <criterion/criterion.h>
#include <stdlib.h>

#include "base/clock.h"
#include "jit/descriptor.h"
#include "tests/unit/jit/journal.h"

enum {
    BASE = 0x10000,
    MAX_NODES = 20000,
    FILE_ROOM = 512
};

struct node {
    uint64_t next, previous, file, size, time, sequence;
    char bytes[FILE_ROOM];
};

/* The target's memory, from BASE on. */
static struct {
    uint32_t version, action;
    uint64_t relevant, first;
    char magic[8];
    uint32_t flags, size, node_size, sequence;
    uint64_t time;
    struct node nodes[MAX_NODES];
} space;

static size_t reads;
static void (*before_file_read)(void); /* a writer that gets in at the worst moment */
static struct journal *journal;
static struct jit_reader *reader;

static uint64_t address_of(const void *inside)
{
    return BASE + ((const char *)inside - (const char *)&space);
}

static struct node *node_at(uint64_t address)
{
    return (struct node *)((char *)&space + (address - BASE));
}

static size_t read_space(const struct memory *unused G_GNUC_UNUSED, uint64_t address, void *buffer, size_t size)
{
    reads++;
    if (size > 64 && before_file_read) {
        void (*writer)(void) = before_file_read;
        before_file_read = NULL;
        writer();
    }
    struct memory_piece piece = {BASE, sizeof space, (const uint8_t *)&space};
    struct memory_snapshot snapshot = memory_snapshot_of(&piece, 1);
    return snapshot.memory.read(&snapshot.memory, address, buffer, size);
}

static const struct memory MEMORY = {read_space};

static void begin(const char *magic, bool holds_bytecode)
{
    space.version = 1;
    memcpy(space.magic, magic, strlen(magic));
    space.size = 56;
    space.node_size = g_str_equal(magic, "Android2") ? 48 : 40;
    journal = journal_create();
    reader = jit_descriptor_create(&MEMORY, BASE, holds_bytecode, &journal->listener);
}

static void tear_down(void)
{
    jit_reader_destroy(reader);
    journal_destroy(journal);
}

TestSuite(descriptor, .fini = tear_down);

static void fill(int index, const char *name)
{
    struct node *node = &space.nodes[index];
    struct code_description code = {.name = name, .address = 0x1000 * (index + 1), .size = 0x10};
    size_t size;
    void *elf = snag_range_object(&code, &size);
    cr_assert_leq(size, FILE_ROOM);
    memcpy(node->bytes, elf, size);
    free(elf);
    node->file = address_of(node->bytes);
    node->size = FILE_ROOM;
}

static void add(int index, const char *name, uint64_t time)
{
    struct node *node = &space.nodes[index];
    fill(index, name);
    node->time = time;
    node->sequence += node->sequence % 2;
    node->previous = 0;
    node->next = space.first;
    if (node->next)
        node_at(node->next)->previous = address_of(node);
    space.first = address_of(node);
    space.sequence += 2;
}

static void take_out(int index)
{
    struct node *node = &space.nodes[index];
    *(node->previous ? &node_at(node->previous)->next : &space.first) = node->next;
    if (node->next)
        node_at(node->next)->previous = node->previous;
    node->sequence++;
    space.sequence += 2;
}

static void poll_at(uint64_t now_ns)
{
    reader->poll(reader, now_ns, false);
}

Test(descriptor, gdb_changes_date_from_the_polls)
{
    begin("", false);
    add(0, "a", 0);
    poll_at(100);
    add(1, "b", 0);
    take_out(0);
    poll_at(200);
    poll_at(300);
    journal_expect(journal, "+a 1000 10 @0\n-a @200\n+b 2000 10 @100\n");
    cr_assert_eq(journal->last_added->source, JIT_SOURCE_GDB);
}

/* The entry is in the list whenever its links are read, and out of it for the first few copies of its file. */
static void recycle_between_readings(void)
{
    static int copies;
    if (!copies)
        add(1, "other", 0);
    fill(0, ++copies <= 4 ? "never_registered" : "a");
    before_file_read = recycle_between_readings;
}

Test(descriptor, gdb_is_not_fooled_by_an_entry_that_comes_and_goes)
{
    begin("", false);
    add(0, "a", 0);
    before_file_read = recycle_between_readings;
    poll_at(100);
    journal_expect(journal, "+a 1000 10 @0\n+other 2000 10 @0\n");
}

Test(descriptor, gdb_tells_apart_objects_that_share_every_address)
{
    begin("", false);
    add(0, "a", 0);
    poll_at(100);
    take_out(0);
    add(0, "b", 0);
    poll_at(200);
    journal_expect(journal, "+a 1000 10 @0\n-a @100\n+b 1000 10 @100\n");
}

Test(descriptor, android_entries_have_their_own_times)
{
    begin("Android1", false);
    add(0, "a", 50);
    poll_at(100);
    add(1, "b", 150);
    add(2, "other_clock", 9999);
    poll_at(200);
    take_out(1);
    add(3, "c", 250);
    poll_at(300);
    journal_expect(journal, "+a 1000 10 @50\n+b 2000 10 @150\n+other_clock 3000 10 @100\n-b @300\n+c 4000 10 @250\n");
    cr_assert_eq(journal->last_added->source, JIT_SOURCE_ART);
}

Test(descriptor, ark_items_may_be_bytecode)
{
    begin("Pandart1", false);
    add(0, "a", 50);
    memcpy(space.nodes[0].bytes, "PANDA", 5);
    poll_at(100);
    cr_assert(journal->last_added->is_bytecode);
    cr_assert_eq(journal->last_added->source, JIT_SOURCE_PANDA);
    cr_assert_null(jit_object_binary(journal->last_added));
}

static void remove_and_reuse_first(void)
{
    take_out(0);
    fill(0, "never_registered");
}

static void check_change_during_the_copy(const char *magic)
{
    begin(magic, false);
    add(0, "a", 0);
    add(1, "b", 0);
    before_file_read = remove_and_reuse_first;
    poll_at(100);
    journal_expect(journal, "+b 2000 10 @0\n");
}

Test(descriptor, gdb_sees_a_change_during_the_copy)
{
    check_change_during_the_copy("");
}

Test(descriptor, android1_sees_a_change_during_the_copy)
{
    check_change_during_the_copy("Android1");
}

Test(descriptor, android2_sees_a_change_during_the_copy)
{
    check_change_during_the_copy("Android2");
}

Test(descriptor, waits_for_the_lock_but_not_for_ever)
{
    begin("Android1", false);
    add(0, "a", 50);
    space.sequence++;
    poll_at(100);
    poll_at(200);
    journal_expect(journal, "");
    cr_assert_not(jit_descriptor_is_current(reader));
    poll_at(NS_PER_SECOND);
    poll_at(2 * NS_PER_SECOND);
    journal_expect(journal, "!JIT descriptor lists that are torn\n+a 1000 10 @50\n");
}

Test(descriptor, android2_needs_only_the_locks_of_its_entries)
{
    begin("Android2", false);
    add(0, "a", 50);
    add(1, "dead", 60);
    space.nodes[1].sequence++;
    space.sequence++;
    poll_at(100);
    journal_expect(journal, "+a 1000 10 @50\n");
}

Test(descriptor, damage_is_told_once_and_hides_nothing_else)
{
    begin("", false);
    add(0, "a", 0);
    add(1, "b", 0);
    add(2, "c", 0);
    space.nodes[0].next = space.first;
    space.nodes[1].size = UINT64_C(1) << 40;
    poll_at(100);
    poll_at(200);
    journal_expect(journal, "!JIT descriptor lists that run in a circle\n+a 1000 10 @0\n"
                            "!JIT objects larger than 64 MiB\n+c 3000 10 @0\n");
    space.nodes[2].next = 8;
    poll_at(300);
    journal_expect(journal, "!JIT descriptor lists that lead into unreadable memory\n");
}

Test(descriptor, reads_grow_with_the_additions_alone)
{
    begin("Android1", true);
    for (int i = 0; i < MAX_NODES; i++) {
        add(i, "a", i + 1);
        if (i % 10 == 9)
            poll_at(i + 1);
    }
    cr_assert_lt(reads, 3 * MAX_NODES);
    cr_assert_eq(journal->last_added->symbols[0].address, space.nodes[MAX_NODES - 1].file);
}

static bool notify(int index, bool is_removal, bool with_file, uint64_t time_ns)
{
    struct node *node = &space.nodes[index];
    g_autoptr(GBytes) file = with_file ? g_bytes_new(node->bytes, node->size) : NULL;
    struct jit_notice notice = {
        .is_removal = is_removal, .time_ns = time_ns, .entry_address = address_of(node), .file = file};
    memcpy(notice.head, &space, sizeof notice.head);
    memcpy(notice.entry, node, sizeof notice.entry);
    return jit_descriptor_notify(reader, &notice);
}

Test(descriptor, notices_and_polls_report_each_change_once)
{
    begin("Android1", false);
    add(0, "a", 10);
    poll_at(100);
    cr_assert(notify(0, false, true, 11));
    add(1, "b", 110);
    cr_assert(notify(1, false, true, 111));
    take_out(0);
    cr_assert(notify(0, true, false, 120));
    add(2, "c", 130);
    cr_assert_not(notify(2, false, false, 131));
    poll_at(200);
    jit_descriptor_clear(reader, 300);
    cr_assert(g_str_has_prefix(journal->text->str, "+a 1000 10 @10\n+b 2000 10 @111\n-a @120\n+c 3000 10 @130\n-"));
    cr_assert(strstr(journal->text->str, "-b @300\n") && strstr(journal->text->str, "-c @300\n"));
}
