#include <criterion/criterion.h>
#include <stdlib.h>

#include "jit/files.h"
#include "tests/unit/jit/journal.h"

enum {
    ADDRESS = 0x7000,
    CODE_SIZE = 13
};

static struct journal *journal;
static struct jit_reader *reader;
static GByteArray *body;
static int fd;

static void set_up(void)
{
    journal = journal_create();
    body = g_byte_array_new();
    fd = scratch_file();
    reader = jit_dump_create(fd, 0, &journal->listener);
}

static void tear_down(void)
{
    jit_reader_destroy(reader);
    g_byte_array_unref(body);
    journal_destroy(journal);
}

TestSuite(jitdump, .init = set_up, .fini = tear_down);

static void put(uint64_t value, size_t size)
{
    g_byte_array_append(body, (const void *)&value, size);
}

static void put_string(const char *text)
{
    g_byte_array_append(body, (const void *)text, strlen(text) + 1);
}

static void write_header(uint32_t flags)
{
    append(fd, (uint32_t[10]){0x4A695444, 1, 40, 62, [8] = flags}, 40);
}

static void write_record(uint32_t id, uint32_t time_ns)
{
    append(fd, (uint32_t[4]){id, 16 + body->len, time_ns}, 16);
    append(fd, body->data, body->len);
    g_byte_array_set_size(body, 0);
}

static void write_load(const char *name, uint32_t time_ns)
{
    for (const uint64_t *field = (uint64_t[]){1, ADDRESS, ADDRESS, CODE_SIZE, 1, 0}; *field; field++)
        put(*field, 8);
    put_string(name);
    for (int i = 0; i < CODE_SIZE; i++)
        put(0x90, 1);
    write_record(0, time_ns);
}

static void put_line(uint64_t address, uint32_t line, const char *file)
{
    put(address, 8);
    put(line, 8);
    put_string(file);
}

Test(jitdump, gives_up_on_records_that_are_holes)
{
    write_header(0);
    write_load("real", 50);
    off_t at = lseek(fd, 0, SEEK_CUR);
    for (uint64_t i = 1; i <= 100; i++, at += JIT_MAX_OBJECT_BYTES) {
        const uint64_t load[] = {(uint64_t)JIT_MAX_OBJECT_BYTES << 32, 60, 1, i << 32, i << 32, 60 << 20, i, 'x'};
        cr_assert_eq(pwrite(fd, load, sizeof load, at), sizeof load);
    }
    reader->poll(reader, 100, false);
    reader->poll(reader, 200, false);
    cr_assert(g_str_has_prefix(journal->text->str, "+real 7000 d @50\n"));
    cr_assert(g_str_has_suffix(journal->text->str, "!jitdump files cut short because they are mostly holes\n"));
}

Test(jitdump, gives_loads_and_moves_their_own_times)
{
    write_header(0);
    write_load("a", 10);
    put(0, 3);
    write_record(77, 15);
    write_load("b", 20);
    for (const uint64_t *field = (uint64_t[]){1, 1, ADDRESS, 0x9000, CODE_SIZE, 1, 0}; *field; field++)
        put(*field, 8);
    write_record(1, 30);
    reader->poll(reader, 100, false);
    journal_expect(journal, "+a 7000 d @10\n+b 7000 d @20\n7000>9000 @30\n");
}

Test(jitdump, uses_the_poll_before_where_times_are_ticks)
{
    write_header(1);
    reader->poll(reader, 100, false);
    write_load("a", 150);
    reader->poll(reader, 200, false);
    journal_expect(journal, "+a 7000 d @100\n");
}

Test(jitdump, reads_the_same_byte_by_byte)
{
    write_header(0);
    write_load("a", 10);
    write_load("b", 20);
    int slow_fd = scratch_file();
    auto_ptr(jit_reader) slow = jit_dump_create(slow_fd, 0, &journal->listener);
    char byte;
    for (off_t offset = 0; pread(fd, &byte, 1, offset) == 1; offset++) {
        append(slow_fd, &byte, 1);
        slow->poll(slow, 100, false);
    }
    journal_expect(journal, "+a 7000 d @10\n+b 7000 d @20\n");
}

Test(jitdump, finds_lines_with_and_without_the_shift_for_perf)
{
    write_header(0);
    for (uint64_t shift = 0; shift <= 0x40; shift += 0x40) {
        put(ADDRESS, 8);
        put(2, 8);
        put_line(ADDRESS + shift + 1, 7, "a.js");
        put_line(ADDRESS + shift + 5, 9, "\xff");
        write_record(2, 5);
        write_load("a", 10);
        reader->poll(reader, 100, false);
        cr_assert_null(jit_object_line_at(journal->last_added, ADDRESS));
        cr_assert_eq(jit_object_line_at(journal->last_added, ADDRESS + 4)->line, 7);
        cr_assert_eq(jit_object_line_at(journal->last_added, ADDRESS + 5)->line, 9);
        cr_assert_str_eq(jit_object_line_at(journal->last_added, ADDRESS + 5)->file, "a.js");
    }
    auto_ptr(jit_object) moved = jit_object_moved(journal->last_added, 0x9000);
    cr_assert_eq(jit_object_line_at(moved, 0x9005)->line, 9);
}

Test(jitdump, mends_the_spoilt_file_names_of_node_or_drops_the_lines)
{
    write_header(0);
    for (const char *const *name = (const char *[]){"JS:*f /app/main.js:2:14", "other", NULL}; *name; name++) {
        put(ADDRESS, 8);
        put(2, 8);
        for (int line = 1; line <= 2; line++) {
            put(ADDRESS + line, 8);
            put(line, 8);
            put(0x29b5f, 8);
            put_string("n.js");
        }
        write_record(2, 5);
        write_load(*name, 10);
        reader->poll(reader, 100, false);
        const struct jit_line *found = jit_object_line_at(journal->last_added, ADDRESS + 2);
        cr_assert(name[1] ? found->line == 2 && g_str_equal(found->file, "/app/main.js") : !found);
    }
    cr_assert_not_null(strstr(journal->text->str, "!damaged line tables"));
}

Test(jitdump, knows_the_names_and_tables_of_node_18)
{
    write_header(0);
    for (const char *const *name =
             (const char *[]){"LazyCompile:*f node:path/a.js:2", "Function:^f node:path/a.js:2", NULL};
         *name; name++) {
        put(ADDRESS, 8);
        put(2, 8);
        put(ADDRESS + 1, 8);
        put(1, 8);
        put(0x29b5f, 8);
        put_string("h/a.js");
        put_line(ADDRESS + 2, 2, "\xff");
        write_record(2, 5);
        write_load(*name, 10);
        reader->poll(reader, 100, false);
        const struct jit_line *found = jit_object_line_at(journal->last_added, ADDRESS + 2);
        cr_assert(name[1] ? found->line == 2 && g_str_equal(found->file, "node:path/a.js") : !found);
    }
    cr_assert_null(strstr(journal->text->str, "!damaged"));
}

/* A CIE, and one FDE for the whole code, which lies `distance` bytes before them. */
static void put_eh_frame(int distance)
{
    static const uint8_t CIE[] = {20, 0,    0,  0, 0,    0,  0, 0, 1,    'z', 'R', 0,
                                  1,  0x78, 16, 1, 0x1b, 12, 7, 8, 0x90, 1,   0,   0};
    g_byte_array_append(body, CIE, sizeof CIE);
    put(16, 4);
    put(sizeof CIE + 4, 4);
    put(-distance - sizeof CIE - 8, 4);
    put(CODE_SIZE, 4);
    put(0, 8);
}

Test(jitdump, finds_cfi_before_or_behind_its_table)
{
    write_header(0);
    for (int table_first = 0; table_first < 2; table_first++) {
        put(48 + 8, 8);
        put(8, 8);
        put(48 + 8, 8);
        if (table_first)
            put(0x000000043b031b01, 8);
        put_eh_frame(table_first ? 24 : 16);
        if (!table_first)
            put(0xffffffcc3b031b01, 8);
        write_record(4, 5);
        write_load("a", 10);
        reader->poll(reader, 100, false);
        cr_assert(journal->last_added->has_cfi);
        struct binary *binary = jit_object_binary(journal->last_added);
        cr_assert_null(binary_cfi_row(binary, ADDRESS + CODE_SIZE));
        Dwarf_Frame *row = binary_cfi_row(binary, ADDRESS);
        cr_assert_not_null(row);
        free(row);
    }
    write_load("without", 20);
    reader->poll(reader, 100, false);
    cr_assert_not(journal->last_added->has_cfi);
}

Test(jitdump, skips_a_bad_record_and_stops_at_a_bad_size)
{
    write_header(0);
    put(0, 8);
    write_record(0, 5);
    write_load("a", 10);
    append(fd, (uint32_t[4]){0, 3}, 16);
    write_load("b", 20);
    reader->poll(reader, 100, false);
    reader->poll(reader, 200, false);
    journal_expect(journal, "!malformed records in a jitdump\n+a 7000 d @10\n"
                            "!jitdump files cut short at a record of impossible size\n");
}

Test(jitdump, refuses_another_kind_of_file)
{
    append(fd, (uint32_t[10]){0x4454694A, 1, 40}, 40);
    reader->poll(reader, 100, false);
    journal_expect(journal, "!jitdump files with a wrong header\n");
}
