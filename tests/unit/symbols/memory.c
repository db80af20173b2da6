#include <elf.h>
#include <sys/auxv.h>

#include "tests/unit/symbols/support.h"

static const uint64_t code_address = 0x7f1234560000;

TestSuite(memory, .init = enter_folder, .fini = leave_temporary_folder);

/* As a runtime registers an object: only the addresses of its code sections are filled in. */
static struct binary *register_object(const char *path, uint16_t type)
{
    g_autofree char *bytes = NULL;
    size_t size;
    cr_assert(g_file_get_contents(path, &bytes, &size, NULL));
    Elf64_Ehdr *header = (Elf64_Ehdr *)bytes;
    Elf64_Shdr *sections = (Elf64_Shdr *)(bytes + header->e_shoff);
    header->e_type = type;
    for (size_t i = 0; i < header->e_shnum; i++)
        if (sections[i].sh_flags & SHF_EXECINSTR)
            sections[i].sh_addr = code_address;
    struct binary *binary = binary_from_memory(bytes, size, "jit", NULL);
    cr_assert(binary);
    return binary;
}

static void expect_unwind_entry(struct binary *binary, const struct symbol *function)
{
    uint64_t start, end;
    cr_assert(binary_unwind_range_at(binary, function->address + 1, &start, &end));
    cr_expect(start == function->address && end == start + function->size);
    Dwarf_Frame *row = binary_cfi_row(binary, function->address + 1);
    cr_expect(row);
    free(row);
}

Test(memory, places_symbols_cfi_and_dwarf_of_a_relocatable_object)
{
    static const char *const builds[] = {"clang -mcmodel=large", "clang", "gcc -gdwarf-4 -fno-reorder-functions"};
    for (size_t i = 0; i < G_N_ELEMENTS(builds); i++) {
        shell("%s -O2 -g -c \"$FIXTURES\"/shapes.c -o object", builds[i]);
        auto_ptr(binary) binary = register_object("object", ET_REL);
        const struct symbol *hidden = symbol_named(binary, "hidden");
        cr_assert_eq(hidden->address, code_address + nm_address("object", "hidden"));
        cr_expect(!hidden->is_exported && symbol_named(binary, "plain_name")->is_weak);
        cr_expect_eq(symbol_named(binary, "sink")->kind, SYMBOL_DATA);
        cr_expect_str_eq(frames_of_depth(binary, "hidden", 3), "inner_inline < outer_inline < hidden");
        expect_unwind_entry(binary, hidden);
        uint8_t code[4];
        cr_expect_eq(binary_read(binary, hidden->address, code, sizeof code), sizeof code);
    }
}

Test(memory, places_symbols_that_count_from_their_section_in_any_object)
{
    shell("clang -O2 -c \"$FIXTURES\"/shapes.c -o object");
    auto_ptr(binary) binary = register_object("object", ET_DYN);
    cr_expect_str_eq(name_at(binary, code_address + nm_address("object", "hidden")), "hidden");
}

Test(memory, unwinds_where_cfi_counts_from_the_code)
{
    shell("clang -c \"$FIXTURES\"/text_relative_x86_64.S -o object");
    auto_ptr(binary) binary = register_object("object", ET_REL);
    expect_unwind_entry(binary, symbol_named(binary, "TRACE_1"));
    cr_expect_null(binary_cfi_row(binary, code_address + 64));
}

Test(memory, reads_the_vdso)
{
    const Elf64_Ehdr *header = GSIZE_TO_POINTER(getauxval(AT_SYSINFO_EHDR));
    size_t size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
    auto_ptr(binary) binary = binary_from_memory(header, size, "[vdso]", NULL);
    struct symbol function;
    cr_assert(binary_find_symbol(binary, "__vdso_clock_gettime", &function));
    cr_expect_str_eq(name_at(binary, function.address), "clock_gettime");
    cr_expect_eq(binary_fd(binary), -1);
    expect_unwind_entry(binary, &function);
}

Test(memory, refuses_what_is_no_object)
{
    g_autoptr(GError) error = NULL;
    cr_assert_null(binary_from_memory(ELFMAG, SELFMAG, "jit", &error));
    cr_expect(strstr(error->message, "jit is not an ELF"));
}
