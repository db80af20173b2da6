#include <criterion/criterion.h>
#include <fcntl.h>
#include <glib/gstdio.h>

#include "base/clock.h"
#include "jit/files.h"
#include "jit/growth.h"
#include "tests/unit/jit/journal.h"

static struct journal *journal;
static struct jit_reader *reader;
static int fd;

static void set_up(void)
{
    journal = journal_create();
    fd = scratch_file();
    reader = jit_perf_map_create(fd, false, &journal->listener);
}

static void tear_down(void)
{
    jit_reader_destroy(reader);
    journal_destroy(journal);
}

TestSuite(perf_map, .init = set_up, .fini = tear_down);

static void write_and_poll(const char *text, uint64_t now_ns)
{
    append(fd, text, strlen(text));
    reader->poll(reader, now_ns, false);
}

Test(perf_map, a_line_counts_from_the_poll_before)
{
    write_and_poll("1000 10 first name\n", 100);
    write_and_poll("", 200);
    write_and_poll("0x0000000000002000 0x20 second\n", 300);
    journal_expect(journal, "+first name 1000 10 @0\n+second 2000 20 @200\n");
}

static uint64_t await_look(struct growth *growth, uint64_t size)
{
    uint64_t began_ns = clock_now_ns();
    while (growth_last_within(growth, size) < began_ns)
        g_usleep(1000);
    return began_ns;
}

Test(perf_map, growth_is_noted_while_nothing_polls, .timeout = 60)
{
    struct growth *growth = growth_watch(fd);
    append(fd, "1000 10 a\n", 10);
    uint64_t before_ns = await_look(growth, 10);
    cr_expect_eq(growth_last_within(growth, 9), 0);
    append(fd, "1000 10 b\n", 10);
    uint64_t after_ns = clock_now_ns();
    g_usleep(100 * 1000);
    uint64_t dated_ns = growth_last_within(growth, 10);
    cr_expect(before_ns <= dated_ns && dated_ns <= after_ns);
    await_look(growth, 20);
    growth_unwatch(growth);
}

static uint64_t ten_bytes_a_hundred(void *user G_GNUC_UNUSED, uint64_t size)
{
    return size * 10;
}

Test(perf_map, the_lines_of_a_late_poll_are_dated_by_growth)
{
    struct jit_listener listener = journal->listener;
    listener.last_within = ten_bytes_a_hundred;
    auto_ptr(jit_reader) dating = jit_perf_map_create(dup(fd), false, &listener);
    dating->poll(dating, 50, false);
    append(fd, "1000 10 a\n1000 10 b\n1000 10 c\n", 30);
    dating->poll(dating, 900, false);
    journal_expect(journal, "+a 1000 10 @50\n+b 1000 10 @100\n+c 1000 10 @200\n");
}

Test(perf_map, reads_as_people_save_it)
{
    write_and_poll("\xef\xbb\xbf"
                   "1000 10 a\r\n\r\n\n  2000\t20  b c \r\n3000 30 d",
                   100);
    reader->poll(reader, 200, true);
    journal_expect(journal, "+a 1000 10 @0\n+b c 2000 20 @0\n+d 3000 30 @0\n");
}

Test(perf_map, holds_back_a_line_that_is_being_written)
{
    write_and_poll("1000 10 be", 100);
    journal_expect(journal, "");
    write_and_poll("gun\n", 200);
    journal_expect(journal, "+begun 1000 10 @0\n");
}

Test(perf_map, takes_an_open_line_once_when_the_file_rests)
{
    write_and_poll("1000 10 last", 100);
    write_and_poll("", 200);
    write_and_poll("", 300);
    journal_expect(journal, "+last 1000 10 @0\n");
}

Test(perf_map, counts_bad_lines_and_reads_on)
{
    g_autofree char *long_line = g_strnfill(200000, 'f');
    append(fd, long_line, strlen(long_line));
    write_and_poll("\nnonsense\n1000 10\n-1 5 x\nffffffffffffffff 10 wraps\n1000 10000000000 huge\n1000 0 empty\n"
                   "2000 20 good\n",
                   100);
    g_auto(GStrv) parts = g_strsplit(journal->text->str, "!malformed lines in a perf map\n", -1);
    cr_assert_eq(g_strv_length(parts), 7);
    cr_assert_str_eq(parts[6], "+good 2000 20 @0\n");
}

Test(perf_map, reads_a_rewritten_file_from_its_start)
{
    write_and_poll("1000 10 old\n", 100);
    cr_assert(ftruncate(fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    write_and_poll("3000 10 new\n4000 10 newer\n", 200);
    journal_expect(journal, "+old 1000 10 @0\n+new 3000 10 @100\n+newer 4000 10 @100\n");
}

Test(perf_map, reads_the_lines_around_holes_of_any_size)
{
    static const off_t places[] = {0, 100, INT64_C(1) << 40};
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *line = g_strdup_printf("%zu000 10 f%zu\n", i + 1, i);
        cr_assert_eq(pwrite(fd, line, strlen(line), places[i]), (ssize_t)strlen(line));
    }
    cr_assert_eq(ftruncate(fd, INT64_C(1) << 41), 0);
    reader->poll(reader, 100, true);
    journal_expect(journal, "+f0 1000 10 @0\n+f1 2000 10 @0\n+f2 3000 10 @0\n");
}

Test(perf_map, says_once_that_the_last_look_did_not_reach_the_end)
{
    g_autofree char *megabyte = g_strnfill(1 << 20, 'x');
    for (int i = 0; i <= JIT_MAX_BYTES_A_POLL >> 20; i++)
        append(fd, megabyte, 1 << 20);
    reader->poll(reader, 100, true);
    reader->poll(reader, 200, true);
    journal_expect(journal, "!malformed lines in a perf map\n!perf maps too long to be read to their end\n");
}

Test(perf_map, skips_what_an_earlier_process_wrote)
{
    append(fd, "1000 10 stale\n", strlen("1000 10 stale\n"));
    auto_ptr(jit_reader) later = jit_perf_map_create(dup(fd), true, &journal->listener);
    later->poll(later, 100, false);
    append(fd, "2000 10 fresh\n", strlen("2000 10 fresh\n"));
    later->poll(later, 200, false);
    journal_expect(journal, "+fresh 2000 10 @100\n");
}

Test(jit_file, refuses_links_and_what_is_no_regular_file)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    auto_fd root = open(folder, O_PATH);
    close(openat(root, "plain", O_CREAT | O_WRONLY, 0600));
    cr_assert(symlinkat("plain", root, "link") == 0 && mkfifoat(root, "pipe", 0600) == 0);

    auto_fd plain = jit_file_open(root, "/plain", getuid(), NULL);
    cr_expect_geq(plain, 0);
    cr_expect_lt(jit_file_open(root, "/link", getuid(), NULL), 0);
    cr_expect_lt(jit_file_open(root, "/pipe", getuid(), NULL), 0);
    cr_assert_eq(linkat(root, "plain", root, "hard", 0), 0);
    cr_expect_lt(jit_file_open(root, "/hard", 4321, NULL), 0);
    cr_assert_eq(unlinkat(root, "hard", 0), 0);
    /* Only root can give the file away, and only another user's file can be refused. */
    cr_assert(getuid() != 0 || fchown(plain, 1234, 1234) == 0);
    cr_expect_lt(jit_file_open(root, "/plain", 4321, NULL), 0);

    for (const char *const *name = (const char *[]){"plain", "link", "pipe", NULL}; *name; name++)
        unlinkat(root, *name, 0);
    g_rmdir(folder);
}

Test(jit_file, knows_a_jitdump_by_its_name)
{
    cr_expect_eq(jit_dump_pid_of_path("/home/a/.debug/jit/llvm-IR-jit-1/jit-42.dump"), 42);
    cr_expect_not(jit_dump_pid_of_path("/tmp/jit-.dump"));
    cr_expect_not(jit_dump_pid_of_path("/tmp/jit-42.dump/library.so"));
    cr_expect_not(jit_dump_pid_of_path("/tmp/jit-42.dump.old"));
}
