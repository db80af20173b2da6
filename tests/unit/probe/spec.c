#include <criterion/criterion.h>

#include "probe/pattern.h"
#include "probe/spec.h"

Test(spec, forms)
{
    static const struct {
        const char *text;
        enum probe_kind kind;
        const char *module, *provider, *name;
        uint32_t line;
        bool has_condition;
    } cases[] = {
        {"malloc", PROBE_FUNCTION, NULL, NULL, "malloc", 0, false},
        {" libc : malloc\r\n", PROBE_FUNCTION, "libc", NULL, "malloc", 0, false},
        {"./server:parse_*", PROBE_FUNCTION, "./server", NULL, "parse_*", 0, false},
        {"/opt/a:b/app:ns::f(std::string)", PROBE_FUNCTION, "/opt/a:b/app", NULL, "ns::f(std::string)", 0, false},
        {"[[:upper:]]*", PROBE_FUNCTION, NULL, NULL, "[[:upper:]]*", 0, false},
        {"verify\tif(arg0 > 1)", PROBE_FUNCTION, NULL, NULL, "verify", 0, true},
        {"f if comm == \"a:1 if b\"", PROBE_FUNCTION, NULL, NULL, "f", 0, true},
        {"if_nametoindex", PROBE_FUNCTION, NULL, NULL, "if_nametoindex", 0, false},
        {"jit::compile", PROBE_FUNCTION, NULL, NULL, "jit::compile", 0, false},
        {"src/parser.c:120 if n", PROBE_LINE, NULL, NULL, "src/parser.c", 120, true},
        {"app:parser.c:7", PROBE_LINE, "app", NULL, "parser.c", 7, false},
        {"usdt:postgresql:query__start", PROBE_USDT, NULL, "postgresql", "query__start", 0, false},
        {"usdt:libc:libc:*", PROBE_USDT, "libc", "libc", "*", 0, false},
        {"jit:JS:*main app.js:1:1", PROBE_JIT, NULL, NULL, "JS:*main app.js:1:1", 0, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_ptr(probe_spec) spec = probe_spec_parse(cases[i].text, NULL);
        cr_assert(spec, "%s", cases[i].text);
        cr_expect(spec->kind == cases[i].kind && spec->line == cases[i].line &&
                      !g_strcmp0(spec->module, cases[i].module) && !g_strcmp0(spec->provider, cases[i].provider) &&
                      !g_strcmp0(spec->name, cases[i].name) && !!spec->condition == cases[i].has_condition,
                  "%s", cases[i].text);
    }
}

Test(spec, mistakes_name_their_cause)
{
    static const char *const cases[][2] = {
        {"", "empty part"},        {"libc:", "empty part"},     {":f", "empty part"},
        {"jit:", "empty part"},    {"a:b:c", "too many parts"}, {"usdt:name", "lacks a part"},
        {"a.c:0", "no such line"}, {"f if ", "no condition"},   {"a.c:99999999999999999999", "no such line"},
        {"f if n >", "^"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        cr_assert_null(probe_spec_parse(cases[i][0], &error), "%s", cases[i][0]);
        cr_expect(strstr(error->message, cases[i][1]), "%s", error->message);
    }
}

Test(pattern, labels)
{
    static const char *const cases[][3] = {
        {"f", "f.isra.0", "f"},
        {"f.isra.0", "f.isra.0", "f.isra.0"},
        {"f", "ff", NULL},
        {"parse_[a-c]?", "parse_b1", "parse_b1"},
        {"ns::f", "_ZN2ns1fEi", "ns::f"},
        {"_ZN2ns1fEi", "_ZN2ns1fEi", "_ZN2ns1fEi"},
        {"f", "_ZN2ns1fEi", NULL},
        {"*::f", "_ZN2ns1fEi", "ns::f"},
        {"ns::f(int)", "_ZN2ns1fEi", "ns::f(int)"},
        {"ns::f(long)", "_ZN2ns1fEi", NULL},
        {"ns::f(void)", "_ZN2ns1fEv", "ns::f()"},
        {"ns::f (const char *, int)", "_ZN2ns1fEPKci", "ns::f(char const*, int)"},
        {"ns::f(char*, int)", "_ZN2ns1fEPKci", NULL},
        {"A::f()", "_ZNK1A1fEv", "A::f() const"},
        {"A::f() const", "_ZN1A1fEv", NULL},
        {"A::operator*", "_ZN1AdeEv", "A::operator*"},
        {"A::operator*", "_ZN1AixEl", NULL},
        {"A::operator[]", "_ZN1AixEl", "A::operator[]"},
        {"A::operator()", "_ZN1AclEl", "A::operator()"},
        {"A::operator()(long)", "_ZN1AclEl", "A::operator()(long)"},
        {"operator new", "_Znwm", "operator new"},
        {"std::ostream::flush", "_ZNSo5flushEv", "std::ostream::flush"},
        {"g<char*>", "_Z1gIPKcEvv", NULL},
        {"g<*>", "_Z1gIPKcEvv", "g<char const*>"},
        {"main.(*T).Add", "main.(*T).Add", "main.(*T).Add"},
        {"main.(*T).Add", "main.(*BigT).Add", NULL},
        {"main.(*T).*", "main.(*T).Add", "main.(*T).Add"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_ptr(pattern) pattern = pattern_create(cases[i][0]);
        g_autofree char *label = pattern_label(pattern, cases[i][1]);
        cr_expect(!g_strcmp0(label, cases[i][2]), "%s on %s gave %s", cases[i][0], cases[i][1], label ?: "nothing");
    }
}
