#include "tests/unit/symbols/support.h"

TestSuite(source, .init = enter_folder, .fini = leave_temporary_folder);

static const char *const c_builds[] = {
    "gcc -O0 -g",
    "gcc -O2 -gdwarf-4",
    "gcc -O2 -gdwarf-5 -flto",
    "gcc -O2 -g -fuse-ld=gold",
    "clang -O2 -gdwarf-4",
    "clang -O2 -gdwarf-5 -fuse-ld=lld",
};

static struct binary *build_shapes(const char *compiler)
{
    shell("%s -ffunction-sections -Wl,--gc-sections \"$FIXTURES\"/shapes.c -o program", compiler);
    return open_binary("program");
}

Test(source, frames_agree_with_addr2line_at_every_address)
{
    for (size_t i = 0; i < G_N_ELEMENTS(c_builds); i++) {
        shell("%s \"$FIXTURES\"/shapes.c -o program", c_builds[i]);
        auto_ptr(binary) binary = open_binary("program");
        const struct symbol *hidden = symbol_named(binary, "hidden");
        g_autoptr(GString) addresses = g_string_new(NULL);
        g_autoptr(GString) ours = g_string_new(NULL);
        for (uint64_t address = hidden->address; address < hidden->address + hidden->size; address++) {
            size_t count;
            const struct source_frame *frames = source_frames_at(binary, address, true, &count);
            g_string_append_printf(addresses, " %#lx", address);
            for (size_t n = 0; n < count; n++)
                g_string_append_printf(ours, "%s\n%s:%u\n", frames[n].function, frames[n].file, frames[n].line);
        }
        const char *theirs = shell("llvm-addr2line -fie program %s | sed 's/ (discr.*//'", addresses->str);
        cr_expect_str_eq(ours->str, theirs, "%s:\n%s\nagainst\n%s", c_builds[i], ours->str, theirs);
    }
}

Test(source, finds_inlined_copies_but_none_in_discarded_code)
{
    for (size_t i = 0; i < G_N_ELEMENTS(c_builds); i++) {
        auto_ptr(binary) binary = build_shapes(c_builds[i]);
        g_autoptr(GArray) copies = source_inlined_copies(binary, "inner_inline");
        cr_assert_eq(copies->len, 1, "%s", c_builds[i]);
        cr_expect_str_eq(name_at(binary, g_array_index(copies, struct inlined_copy, 0).entry), "hidden");
        cr_expect_eq(count_inlined(binary, "ab"), 2, "%s", c_builds[i]);
        cr_expect_eq(count_inlined(binary, "*er_inline"), 2, "%s", c_builds[i]);
        cr_expect_eq(count_inlined(binary, "inline"), 0);
        cr_expect_eq(count_inlined(binary, "absent"), 0);
        cr_expect_str_eq(frames_of_depth(binary, "hidden", 3), "inner_inline < outer_inline < hidden");
    }
}

static size_t count_beginnings(struct binary *binary, const char *file, uint32_t line, uint32_t expected_line)
{
    uint32_t actual;
    g_autoptr(GArray) addresses = source_line_addresses(binary, file, line, &actual);
    cr_expect_eq(actual, expected_line);
    return addresses->len;
}

Test(source, a_line_begins_once_in_each_copy)
{
    uint32_t in_ab = marked_line("shapes.c", "in ab"), in_leaf = marked_line("shapes.c", "in leaf");
    for (size_t i = 0; i < G_N_ELEMENTS(c_builds); i++) {
        auto_ptr(binary) binary = build_shapes(c_builds[i]);
        cr_expect_eq(count_beginnings(binary, "shapes.c", in_ab, in_ab), 2, "%s", c_builds[i]);
        cr_expect_eq(count_beginnings(binary, "symbols/shapes.c", in_leaf, in_leaf), 1, "%s", c_builds[i]);
        cr_expect_eq(count_beginnings(binary, "hapes.c", in_leaf, in_leaf), 0);
        cr_expect_eq(count_beginnings(binary, "other/shapes.c", in_leaf, in_leaf), 0);
        cr_expect_eq(count_beginnings(binary, "shapes.c", 5000, 5000), 0);
    }
    auto_ptr(binary) binary = build_shapes("gcc -O2 -g");
    uint32_t comment = marked_line("shapes.c", "before the call");
    cr_expect_eq(count_beginnings(binary, "./shapes.c", comment, comment + 1), 1);
}

Test(source, prologues_and_lines_end_where_gdb_says)
{
    static const char *const builds[] = {"gcc -O0 -g", "clang -O0 -g"};
    for (size_t i = 0; i < G_N_ELEMENTS(builds); i++) {
        auto_ptr(binary) binary = build_shapes(builds[i]);
        uint64_t body;
        struct source_line line;
        cr_assert(source_prologue_end(binary, nm_address("program", "leaf"), &body));
        cr_assert(source_line_at(binary, body + 1, &line) && !line.is_statement);
        cr_assert(source_line_at(binary, body, &line) && line.is_statement);
        cr_expect_eq(line.line, marked_line("shapes.c", "in leaf"));
        cr_expect_eq(line.start, body);
        shell("gdb -nx -batch -ex 'break leaf' program | grep 'at %#lx:'", body);
        shell("gdb -nx -batch -ex 'info line %s:%u' program | grep 'starts at address %#lx '", line.file, line.line + 1,
              line.end);
        cr_expect_not(source_line_at(binary, binary_entry(binary), &line));
    }
}

Test(source, qualifies_inlined_cpp_functions)
{
    static const char *const builds[] = {"g++ -O2 -g", "g++ -O2 -gdwarf-4 -flto", "clang++ -O2 -g"};
    for (size_t i = 0; i < G_N_ELEMENTS(builds); i++) {
        shell("%s \"$FIXTURES\"/scopes.cc -o program", builds[i]);
        auto_ptr(binary) binary = open_binary("program");
        cr_expect_str_eq(frames_of_depth(binary, "main", 4),
                         "ns::Parser::peek < ns::local < (anonymous namespace)::Hidden::run < main");
        static const char *const names[] = {"ns::Parser::peek", "ns::local", "ns::Parser::p*", "unmangled",
                                            "(anonymous namespace)::Hidden::run"};
        for (size_t n = 0; n < G_N_ELEMENTS(names); n++)
            cr_expect_eq(count_inlined(binary, names[n]), 1, "%s: %s", builds[i], names[n]);
    }
}

Test(source, reads_go_also_when_it_is_stripped)
{
    shell("go build -o program \"$FIXTURES\"/scopes.go; strip program -o stripped");
    auto_ptr(binary) binary = open_binary("program");
    auto_ptr(binary) stripped = open_binary("stripped");
    uint64_t next = symbol_named(binary, "main.(*Parser).Next")->address;
    cr_expect(binary_is_go(binary) && binary_is_go(stripped));
    cr_expect_str_eq(frames_of_depth(binary, "main.main", 2), "main.advance < main.main");
    cr_expect_eq(count_inlined(binary, "main.advance"), 1);
    cr_expect_str_eq(name_at(stripped, next + 1), "main.(*Parser).Next");
    Dwarf_Frame *row = binary_cfi_row(binary, next);
    cr_expect(row);
    free(row);
}
