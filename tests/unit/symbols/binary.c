#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include "symbols/usdt.h"
#include "tests/unit/symbols/support.h"

TestSuite(binary, .init = enter_folder, .fini = leave_temporary_folder);

Test(binary, refuses_what_it_cannot_probe_by_name)
{
    shell("echo '#!/bin/sh' > script; : > empty; head -c 40 /bin/sh > cut; echo 'int x;' > x.c\n"
          "clang -m32 -c x.c -o narrow; clang -target aarch64-linux -c x.c -o foreign");
    static const char *const cases[][2] = {{"script", "not an ELF"}, {"empty", "not an ELF"},    {"cut", "not an ELF"},
                                           {"narrow", "32-bit"},     {"foreign", "another CPU"}, {".", "not an ELF"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        int fd = open(cases[i][0], O_RDONLY);
        cr_assert_null(binary_open(fd, cases[i][0], -1, &error));
        cr_expect(strstr(error->message, cases[i][1]), "%s", error->message);
        cr_expect_eq(fcntl(fd, F_GETFD), -1);
    }
}

Test(binary, reads_what_readelf_reads)
{
    shell("gcc -shared -fPIC -Wl,-soname,libx.so.1,--build-id=0x0123abcd \"$FIXTURES\"/shapes.c -o libx.so\n"
          "gcc -Wl,--dynamic-linker=/lib/ld.so \"$FIXTURES\"/shapes.c -o program");
    auto_ptr(binary) library = open_binary("./libx.so");
    auto_ptr(binary) program = open_binary("program");
    cr_expect_str_eq(binary_name(library), "libx.so");
    cr_expect_str_eq(binary_soname(library), "libx.so.1");
    cr_expect_str_eq(binary_build_id(library), "0123abcd");
    cr_expect_null(binary_interpreter(library));
    cr_expect_null(binary_soname(program));
    cr_expect_str_eq(binary_interpreter(program), "/lib/ld.so");
    cr_expect_eq(binary_entry(program), nm_address("program", "_start"));
    cr_expect_not(binary_is_go(program));
    cr_expect(binary_is_unshared(program));
    auto_ptr(binary) second = binary_ref(program);
    cr_expect_not(binary_is_unshared(second));
}

Test(binary, bias_agrees_with_the_loader_for_every_layout)
{
    static const char *const layouts[] = {"-fuse-ld=bfd",
                                          "-fuse-ld=gold",
                                          "-fuse-ld=lld",
                                          "-Wl,-z,noseparate-code",
                                          "-Wl,-Ttext-segment=0x10000000",
                                          "-fuse-ld=lld -Wl,-z,max-page-size=0x200000"};
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        g_autofree char *path = g_strdup_printf("./layout%zu.so", i);
        shell("gcc -shared -fPIC %s \"$FIXTURES\"/shapes.c -o %s", layouts[i], path);
        void *library = dlopen(path, RTLD_NOW);
        struct link_map *map;
        cr_assert(library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
        const char *line = shell("grep 'r-xp.*/%s' /proc/%d/maps", path + 2, getpid());
        uint64_t start = strtoull(line, NULL, 16), offset = strtoull(strstr(line, "r-xp") + 4, NULL, 16), bias = 1;
        auto_ptr(binary) binary = open_binary(path);
        cr_expect(binary_bias(binary, start, offset, &bias) && bias == map->l_addr, "%s", layouts[i]);

        const void *leaf = dlsym(library, "leaf");
        uint8_t code[16];
        cr_expect_str_eq(name_at(binary, (uintptr_t)leaf - bias), "leaf");
        cr_expect_eq(binary_read(binary, (uintptr_t)leaf - bias, code, sizeof code), sizeof code);
        cr_expect_arr_eq(code, leaf, sizeof code);
        Dwarf_Frame *row = binary_cfi_row(binary, (uintptr_t)leaf - bias);
        cr_expect(row, "%s", layouts[i]);
        free(row);
    }
}

Test(binary, puts_the_best_name_first)
{
    Dl_info libc;
    cr_assert(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc));
    auto_ptr(binary) binary = open_binary(libc.dli_fname);
    static const char *const names[] = {"malloc", "free", "write", "pthread_mutex_lock"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct symbol symbol;
        cr_assert(binary_find_symbol(binary, names[i], &symbol));
        cr_expect_str_eq(name_at(binary, symbol.address + 1), names[i]);
    }
    struct symbol newest;
    cr_assert(binary_find_symbol(binary, "memcpy", &newest));
    cr_expect_eq(newest.kind, SYMBOL_IFUNC);
    cr_expect_not(binary_find_symbol(binary, "memcp", &newest));

    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < count; i++) {
        if (strchr(symbols[i].name, '@') || (i && symbols[i - 1].address > symbols[i].address) ||
            !g_hash_table_add(seen, g_strdup_printf("%lx %s", symbols[i].address, symbols[i].name)))
            cr_assert_fail("%s is versioned, out of order or repeated", symbols[i].name);
    }
}

Test(binary, tells_functions_from_labels_in_assembly)
{
    shell("gcc -shared -nostdlib \"$FIXTURES\"/assembly_x86_64.S -o a.so");
    auto_ptr(binary) binary = open_binary("a.so");
    uint64_t unsized = nm_address("a.so", "unsized");
    g_autofree char *nameless = g_strdup_printf("a.so+0x%lx", unsized + 2);
    cr_expect_str_eq(name_at(binary, unsized + 1), "unsized");
    cr_expect_str_eq(name_at(binary, unsized + 3), nameless);
    cr_expect_str_eq(name_at(binary, nm_address("a.so", "untyped") + 1), "untyped");
    cr_expect_str_eq(name_at(binary, nm_address("a.so", "loop_label")), "sized");
    cr_expect_null(binary_function_at(binary, nm_address("a.so", "table_label")));
    cr_expect_null(symbol_named(binary, "loop_label"));
    cr_expect_null(symbol_named(binary, "table_label"));
}

Test(binary, corrects_usdt_notes_of_a_moved_file)
{
    shell("gcc -shared -nostdlib \"$FIXTURES\"/assembly_x86_64.S -o a.so");
    auto_ptr(binary) binary = open_binary("a.so");
    size_t count;
    const struct usdt_note *note = binary_usdt_notes(binary, &count);
    cr_assert_eq(count, 1);
    cr_expect_str_eq(note->provider, "shop");
    cr_expect_str_eq(note->name, "sale");
    cr_expect_str_eq(note->arguments, "-4@%edi");
    cr_expect_eq(note->address, nm_address("a.so", "loop_label"));
    cr_expect_eq(note->semaphore, nm_address("a.so", "semaphore"));
}

Test(binary, names_plt_stubs_as_objdump_does)
{
    static const char *const layouts[] = {"-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld",
                                          "-fcf-protection -Wl,-z,ibtplt"};
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        shell("gcc -O1 %s \"$FIXTURES\"/shapes.c -o program", layouts[i]);
        auto_ptr(binary) binary = open_binary("program");
        static const char *const stubs[] = {"puts@plt", "fflush@plt", "__cxa_finalize@plt"};
        for (size_t n = 0; n < G_N_ELEMENTS(stubs); n++) {
            uint64_t address = strtoull(shell("objdump -d program | grep '<%s>:'", stubs[n]), NULL, 16);
            cr_expect_str_eq(name_at(binary, address), stubs[n]);
            cr_expect_str_eq(name_at(binary, address + (n < 2 ? 15 : 7)), stubs[n]);
        }
    }
}

Test(binary, tells_stripped_functions_apart_even_without_section_headers)
{
    shell("gcc -O1 -rdynamic \"$FIXTURES\"/shapes.c -o whole; strip whole -o stripped; cp stripped bare\n"
          "dd if=/dev/zero of=bare bs=1 seek=40 count=8 conv=notrunc\n"
          "dd if=/dev/zero of=bare bs=1 seek=60 count=4 conv=notrunc");
    static const char *const paths[] = {"stripped", "bare"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        auto_ptr(binary) binary = open_binary(paths[i]);
        uint64_t hidden = nm_address("whole", "hidden");
        g_autofree char *name = g_strdup_printf("%s+0x%lx", paths[i], hidden);
        cr_expect_str_eq(name_at(binary, hidden + 9), name);
        static const char *const exported[] = {"leaf", "plain_name", "main", "discarded", "_start"};
        for (size_t n = 0; n < G_N_ELEMENTS(exported); n++)
            cr_expect_str_eq(name_at(binary, nm_address("whole", exported[n]) + 1), exported[n]);
    }
}
