#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <fcntl.h>

#include "symbols/sections.h"
#include "symbols/variable.h"
#include "tests/unit/symbols/support.h"

#define BUILD_ID "5eed00112233445566778899aabbccddeeff0011"

static void build_and_split(void)
{
    enter_folder();
    cr_redirect_stderr();
    shell("gcc -O2 -g -Wl,--build-id=0x" BUILD_ID " \"$FIXTURES\"/shapes.c -o whole\n"
          "objcopy --only-keep-debug whole split; strip whole -o program");
}

TestSuite(debug_files, .init = build_and_split, .fini = leave_temporary_folder);

static bool has_all_names(struct binary *binary)
{
    return strcmp(frames_of_depth(binary, "hidden", 3), "inner_inline < outer_inline < hidden") == 0 &&
           count_inlined(binary, "inner_inline") == 1;
}

static bool finds_debug_file(const char *path)
{
    auto_ptr(binary) binary = open_binary(path);
    return has_all_names(binary);
}

static bool has_warned(const char *text)
{
    char warnings[4096] = "";
    fclose(stderr);
    return fread(warnings, 1, sizeof warnings - 1, cr_get_redirected_stderr()) && strstr(warnings, text);
}

Test(debug_files, by_link_beside_the_binary_or_below_it)
{
    cr_expect_not(finds_debug_file("program"));
    shell("objcopy --add-gnu-debuglink=split program");
    cr_expect(finds_debug_file("program"));
    shell("mkdir .debug; mv split .debug; mkfifo split");
    cr_expect(finds_debug_file("program"));
}

Test(debug_files, of_another_build_are_ignored)
{
    shell("objcopy --add-gnu-debuglink=split program; gcc -O2 -g \"$FIXTURES\"/shapes.c -o split");
    cr_expect_not(finds_debug_file("program"));
    cr_expect(has_warned("another build"));
}

Test(debug_files, are_checked_by_crc_without_a_build_id)
{
    shell("gcc -O2 -g -Wl,--build-id=none \"$FIXTURES\"/shapes.c -o whole\n"
          "objcopy --only-keep-debug whole split; objcopy -S --add-gnu-debuglink=split whole program");
    cr_expect(finds_debug_file("program"));
    shell("echo >> split");
    cr_expect_not(finds_debug_file("program"));
}

static size_t open_descriptors(void)
{
    g_autoptr(GDir) folder = g_dir_open("/proc/self/fd", 0, NULL);
    size_t count = 0;
    while (g_dir_read_name(folder))
        count++;
    return count;
}

Test(debug_files, by_build_id_under_the_targets_root_for_one_descriptor_a_binary)
{
    /* The link is absolute, and means what it means to the target. */
    shell("mkdir -p root/usr/lib/debug/.build-id/5e; mv split root\n"
          "ln -s /split root/usr/lib/debug/.build-id/5e/%s.debug",
          &BUILD_ID[2]);
    auto_fd root = open("root", O_PATH);
    size_t before = open_descriptors();
    struct binary *binaries[5];
    for (size_t i = 0; i < G_N_ELEMENTS(binaries); i++) {
        binaries[i] = binary_open(open("program", O_RDONLY), "/program", root, NULL);
        cr_expect(has_all_names(binaries[i]));
    }
    cr_expect_eq(open_descriptors(), before + G_N_ELEMENTS(binaries) + 1);
    for (size_t i = 0; i < G_N_ELEMENTS(binaries); i++)
        binary_unref(binaries[i]);
    cr_expect_eq(open_descriptors(), before);
}

Test(debug_files, may_be_compressed)
{
    shell(
        "objcopy --compress-debug-sections=zlib-gabi whole gabi; objcopy --compress-debug-sections=zlib-gnu whole gnu");
    cr_expect(finds_debug_file("gabi"));
    cr_expect(finds_debug_file("gnu"));
}

Test(debug_files, are_refused_if_they_unpack_beyond_the_limit)
{
    shell("objcopy --compress-debug-sections=zlib-gabi whole bomb\n"
          "at=$(objdump -h bomb | awk '$2 == \".debug_info\" { print $6 }')\n"
          "printf '\\2' | dd of=bomb bs=1 seek=$((0x$at + 12)) conv=notrunc");
    cr_expect_not(finds_debug_file("bomb"));
    cr_expect(has_warned("more than 4 GiB"));
}

Test(debug_files, may_share_a_dwz_file)
{
    shell("cp whole twin; dwz -m shared -M shared whole twin; grep -q inner_inline shared");
    cr_expect(finds_debug_file("whole"));
    shell("rm shared; mkfifo shared");
    auto_ptr(binary) binary = open_binary("whole");
    cr_expect_null(binary_dwarf(binary));
    cr_expect(symbol_named(binary, "hidden"));
    cr_expect(has_warned("dwz file shared is missing"));
}

Test(debug_files, inside_the_binary_as_minidebuginfo)
{
    shell("objcopy -S --keep-symbol=hidden split mini; xz mini; head -c 100 mini.xz > cut.xz\n"
          "objcopy --add-section .gnu_debugdata=mini.xz program good\n"
          "objcopy --add-section .gnu_debugdata=cut.xz program bad");
    auto_ptr(binary) good = open_binary("good");
    auto_ptr(binary) bad = open_binary("bad");
    cr_expect_str_eq(name_at(good, nm_address("whole", "hidden")), "hidden");
    cr_expect_null(symbol_named(bad, "hidden"));
    cr_expect(has_warned("MiniDebugInfo of bad"));
}

Test(debug_files, from_debuginfod_only_when_it_is_named)
{
    shell("mkdir -p server/buildid/" BUILD_ID "; mv split server/buildid/" BUILD_ID "/debuginfo");
    g_autofree char *here = g_get_current_dir(), *url = g_strconcat("file://", here, "/server", NULL);
    g_autofree char *cache = g_build_filename(here, "cache", NULL);
    g_setenv("DEBUGINFOD_CACHE_PATH", cache, true);
    cr_expect_not(finds_debug_file("program"));
    g_setenv("DEBUGINFOD_URLS", url, true);
    cr_expect(finds_debug_file("program"));
}

Test(debug_files, may_be_truncated_at_any_point)
{
    uint64_t hidden = nm_address("whole", "hidden");
    for (int stage = 0; stage < 8; stage++) {
        shell("cp whole victim");
        auto_ptr(binary) binary = open_binary("victim");
        size_t count;
        const struct source_frame *known = stage / 2 >= 1 ? source_frames_at(binary, hidden, false, &count) : NULL;
        if (stage / 2 >= 2)
            cr_assert(binary_dwarf(binary));
        if (stage / 2 >= 3)
            cr_assert(source_frames_at(binary, hidden, true, &count)->file);
        cr_assert_eq(truncate("victim", stage % 2 ? 5000 : 0), 0);

        for (uint64_t address = hidden; address < hidden + 64; address++) {
            source_frames_at(binary, address, true, &count);
            free(binary_cfi_row(binary, address));
        }
        cr_expect_eq(count_inlined(binary, "*"), 0);
        if (known)
            cr_expect_str_eq(known->function, "hidden");
    }
    cr_expect(has_warned("truncated while snag read it"));
}

Test(debug_files, may_be_overwritten_with_another_build)
{
    shell("objcopy --add-gnu-debuglink=split program; gcc -g3 \"$FIXTURES\"/shapes.c -o larger");
    auto_ptr(binary) binary = open_binary("program");
    auto_arena arena = {0};
    struct variables variables = variables_at_entry(binary, nm_address("whole", "hidden"), true, &arena);
    shell("[ $(stat -c %%s larger) -gt $(stat -c %%s split) ]; cp larger split");
    cr_expect_null(binary_dwarf(binary));
    cr_assert_eq(variables.count, 1);
    cr_expect_str_eq(variables.items->name, "value");
    cr_expect(has_warned("overwritten or truncated while snag read it"));
}

static char *refusal_of(const char *path)
{
    g_autoptr(GError) error = NULL;
    cr_assert_null(binary_open(open(path, O_RDONLY), path, -1, &error));
    return g_strdup(error->message);
}

Test(debug_files, that_are_sparse_and_huge_are_refused_unread)
{
    shell("gcc -c \"$FIXTURES\"/shapes.c -o object; truncate -s 100G object whole");
    g_autofree char *object = refusal_of("object");
    cr_expect_str_eq(object, "object is an object of more than 1024 MiB");

    auto_ptr(binary) binary = open_binary("whole");
    GElf_Ehdr file;
    GElf_Shdr header;
    size_t index = elf_ndxscn(section_named(binary_elf(binary), ".symtab", &header));
    header.sh_size = UINT64_C(96) << 30;
    auto_fd fd = open("whole", O_WRONLY);
    off_t place = gelf_getehdr(binary_elf(binary), &file)->e_shoff + index * sizeof header;
    cr_assert_eq(pwrite(fd, &header, sizeof header, place), sizeof header);
    g_autofree char *table = refusal_of("whole");
    cr_expect_str_eq(table, "whole has a table of more than 2 GiB, in section .symtab");
}
