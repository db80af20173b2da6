#include "symbols/kernel.h"
#include "tests/unit/symbols/support.h"

TestSuite(kernel, .init = enter_folder, .fini = leave_temporary_folder);

Test(kernel, names_code_and_nothing_else)
{
    cr_assert(g_file_set_contents("kallsyms",
                                  "ffffffffc0000000 t ext4_read\t[ext4]\r\n\n"
                                  "ffffffff81000000 T startup\n"
                                  "ffffffff81000000 T _stext\n"
                                  "ffffffff81000100 T _etext\n"
                                  "ffffffff81000200 D jiffies",
                                  -1, NULL));
    struct kernel_symbols *symbols = kernel_symbols_load("kallsyms", NULL);
    const char *module;
    cr_expect_str_eq(kernel_symbols_find(symbols, 0xffffffff810000ff, &module), "startup");
    cr_expect_str_eq(module, "[kernel]");
    cr_expect_str_eq(kernel_symbols_find(symbols, 0xffffffffc0000010, &module), "ext4_read");
    cr_expect_str_eq(module, "[ext4]");
    const uint64_t unknown[] = {0x1000, 0xffffffff81000100, 0xffffffff81000208, 0xffffffffd0000000};
    for (size_t i = 0; i < G_N_ELEMENTS(unknown); i++)
        cr_expect_null(kernel_symbols_find(symbols, unknown[i], &module));
    kernel_symbols_destroy(symbols);
}

Test(kernel, says_why_addresses_are_hidden)
{
    shell("echo '0000000000000000 T startup' > kallsyms");
    g_autoptr(GError) error = NULL;
    cr_assert_null(kernel_symbols_load("kallsyms", &error));
    cr_assert(strstr(error->message, "kptr_restrict"));
}
