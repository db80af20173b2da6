#include <criterion/criterion.h>
#include <glib.h>

#include "symbols/names.h"

Test(names, are_demangled_and_lose_the_compilers_suffixes)
{
    static const struct {
        const char *linker, *bare, *whole;
        enum name_part part;
    } cases[] = {
        {"f", "f", "f", PART_WHOLE},
        {"f.lto_priv.0", "f", "f", PART_WHOLE},
        {"f.llvm.12345", "f", "f", PART_WHOLE},
        {"f.isra.0", "f", "f", PART_CLONE},
        {"f.part.0.constprop.1", "f", "f", PART_SPLIT},
        {"f.constprop.0.isra.0.cold", "f", "f", PART_COLD},
        {"f.cold.1", "f", "f", PART_COLD},
        {".cold", ".cold", ".cold", PART_WHOLE},
        {"main.part", "main.part", "main.part", PART_WHOLE},
        {"main.init.0", "main.init.0", "main.init.0", PART_WHOLE},
        {"_Znonsense", "_Znonsense", "_Znonsense", PART_WHOLE},
        {"_ZN2ns6Parser4nextEi.cold", "ns::Parser::next", "ns::Parser::next(int)", PART_COLD},
        {"_Z3maxIiET_S0_S0_", "max<int>", "max<int>(int, int)", PART_WHOLE},
        {"_ZNK1A4nameB5cxx11Ev", "A::name", "A::name() const", PART_WHOLE},
        {"_Z1fv.resolver", "f.resolver", "f().resolver", PART_WHOLE},
        {"_ZN3app4main17h0123456789abcdefE.llvm.7", "app::main", "app::main", PART_WHOLE},
        {"_RNvCs1FGzzzz_3app13UUIDGenerator", "app::UUIDGenerator", "app::UUIDGenerator", PART_WHOLE},
        {"_RINvC1a1fFG_RL0_hEuE", "a::f::<for<'a> fn(&'a u8)>", "a::f::<for<'a> fn(&'a u8)>", PART_WHOLE},
        {"_RNvMCs1234_3appNtB2_6Parser4next", "app::Parser::next", "app::Parser::next", PART_WHOLE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *bare = name_bare(cases[i].linker), *whole = name_with_parameters(cases[i].linker);
        cr_expect_str_eq(bare, cases[i].bare);
        cr_expect_str_eq(whole, cases[i].whole);
        cr_expect_eq(name_part_of(cases[i].linker), cases[i].part, "%s", cases[i].linker);
    }
}

Test(names, stay_mangled_where_they_would_explode)
{
    /* Each argument is a pair of the one before. */
    g_autoptr(GString) name = g_string_new("_Z1fI1PIiiE");
    for (const char *id = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *id; id++)
        g_string_append_printf(name, "S0_IS%c_S%c_E", *id, *id);
    g_autofree char *bare = name_bare(g_string_append(name, "Evv")->str);
    cr_assert_str_eq(bare, name->str);
}

Test(names, stay_mangled_where_they_would_take_for_ever)
{
    const char *name = "_RNvC1a1fINvC1b1gFGzzzzzzzzzz_EuE";
    g_autofree char *bare = name_bare(name);
    cr_assert_str_eq(bare, name);
}

Test(names, match_as_written_as_globs_and_without_template_arguments)
{
    cr_expect(name_matches("parse_*", "parse_line"));
    cr_expect(name_matches("V::operator[]", "V::operator[]"));
    cr_expect(name_matches("Box::get", "Box<Pair<int, int> >::get<long>"));
    cr_expect(name_matches("app::sum", "app::sum::<u8>"));
    cr_expect(name_matches("std::operator<", "std::operator< <char>"));
    cr_expect(name_matches("S::operator<<", "S<char>::operator<<"));
    cr_expect_not(name_matches("S::operator<", "S<char>::operator<<"));
    cr_expect_not(name_matches("get", "Box::get"));
    cr_expect_not(name_matches("max<long>", "max<int>"));
}
