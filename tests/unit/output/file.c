#include <criterion/criterion.h>
#include <sys/stat.h>

#include "output/file.h"
#include "stream.h"

TestSuite(file, .init = enter_temporary_folder, .fini = leave_temporary_folder);

static enum status write_file(const char *path, unsigned flags, const char *text)
{
    g_autoptr(GError) error = NULL;
    auto_ptr(output_file) file = output_file_open(path, flags, &error);
    if (file) {
        g_string_append(file->buffer, text);
        output_file_flush(file, &error);
    }
    return error ? error->code : STATUS_OK;
}

Test(file, a_run_that_never_begins_changes_nothing)
{
    cr_assert_eq(write_file("there", 0, "before"), STATUS_OK);
    output_file_close(output_file_open("there", OUTPUT_KEEP_OLD, NULL));
    output_file_close(output_file_open("new", 0, NULL));
    expect_contents("there", "before");
    cr_expect(access("there.old", F_OK) != 0 && access("new", F_OK) != 0);
}

Test(file, the_old_one_is_kept_and_the_new_one_is_private)
{
    cr_assert_eq(write_file("file", 0, "a long one"), STATUS_OK);
    cr_assert_eq(write_file("file", 0, "first"), STATUS_OK);
    cr_assert_eq(write_file("file", OUTPUT_KEEP_OLD | OUTPUT_PRIVATE, "second"), STATUS_OK);
    expect_contents("file.old", "first");
    expect_contents("file", "second");
    struct stat status;
    cr_expect(stat("file", &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(file, links_are_followed_only_in_a_folder_of_our_own)
{
    cr_assert_eq(write_file("precious", 0, "intact"), STATUS_OK);
    cr_assert(mkdir("shared", 0) == 0 && chmod("shared", 01777) == 0);
    cr_assert(symlink("../precious", "shared/soft") == 0 && link("precious", "shared/hard") == 0);
    cr_assert(symlink("../absent", "shared/dangling") == 0 && symlink("precious", "ours") == 0);
    cr_expect_eq(write_file("shared/soft", 0, "x"), STATUS_PERMISSION_DENIED);
    cr_expect_eq(write_file("shared/hard", 0, "x"), STATUS_PERMISSION_DENIED);
    cr_expect_eq(write_file("shared/dangling", 0, "x"), STATUS_PERMISSION_DENIED);
    expect_contents("precious", "intact");
    cr_expect_eq(write_file("ours", 0, "wanted"), STATUS_OK);
    expect_contents("precious", "wanted");
}

Test(file, a_link_of_our_own_is_examined_to_its_end)
{
    cr_assert_eq(write_file("precious", 0, "intact"), STATUS_OK);
    cr_assert(mkdir("shared", 0) == 0 && chmod("shared", 01777) == 0 && symlink("../precious", "shared/soft") == 0);
    cr_assert(symlink("shared/soft", "ours") == 0 && symlink("loop", "loop") == 0 && symlink("absent", "gone") == 0);
    cr_expect_eq(write_file("ours", 0, "x"), STATUS_PERMISSION_DENIED);
    expect_contents("precious", "intact");
    cr_expect_eq(write_file("loop", 0, "x"), STATUS_UNAVAILABLE);
    cr_expect_eq(write_file("loop/file", 0, "x"), STATUS_UNAVAILABLE);
    cr_expect_eq(write_file("gone", 0, "x"), STATUS_NOT_FOUND);
    cr_assert(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0 && symlink("b", "a/near") == 0);
    cr_assert_eq(symlink("/proc/self/cwd/a/near", "far"), 0);
    cr_expect_eq(write_file("far/../file", 0, "through three links"), STATUS_OK);
    expect_contents("a/file", "through three links");
}

Test(file, the_path_of_a_descriptor_leads_to_its_pipe)
{
    int ends[2];
    char got[3] = "";
    cr_assert_eq(pipe(ends), 0);
    g_autofree char *path = g_strdup_printf("/dev/fd/%d", ends[1]);
    cr_assert_eq(write_file(path, 0, "ab"), STATUS_OK);
    cr_expect(read(ends[0], got, 2) == 2 && !strcmp(got, "ab"));
}

Test(file, devices_and_failures)
{
    cr_expect_eq(write_file("/dev/null", OUTPUT_KEEP_OLD | OUTPUT_PRIVATE, "x"), STATUS_OK);
    cr_expect_eq(write_file("/dev/null", OUTPUT_REGULAR, "x"), STATUS_USAGE);
    cr_expect_neq(write_file("/dev/full", 0, "x"), STATUS_OK);
    cr_expect_eq(write_file("absent/file", 0, "x"), STATUS_NOT_FOUND);
    cr_expect_neq(write_file("./", 0, "x"), STATUS_OK);
    cr_expect_neq(write_file("", 0, "x"), STATUS_OK);
}
