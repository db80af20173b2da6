/* Plans for tests/fixtures/probes/edges_x86_64.S. The system tests run the same functions under real probes. */
#include <criterion/criterion.h>
#include <fcntl.h>

#include "probe/plan.h"
#include "symbols/symbol_table.h"

static struct binary *edges;

static void build_edges(void)
{
    g_autofree char *path = NULL;
    close(g_file_open_tmp("libedges-XXXXXX.so", &path, NULL));
    char *argv[] = {"gcc",
                    "-shared",
                    "-nostdlib",
                    "-DWITH_TEXT_RELOCATION",
                    "-Wl,-z,notext",
                    "-Wl,-soname,libedges.so.1",
                    "tests/fixtures/probes/edges_x86_64.S",
                    "-o",
                    path,
                    NULL};
    int status = -1;
    g_spawn_sync(NULL, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, &status, NULL);
    edges = binary_open(open(path, O_RDONLY | O_CLOEXEC), path, -1, NULL);
    unlink(path);
    cr_assert(status == 0 && edges);
}

static void close_edges(void)
{
    binary_unref(edges);
}

TestSuite(plan, .init = build_edges, .fini = close_edges);

/* The sites as "entry+4 exit+9?": the role, the distance from the function, and a mark for a guard. */
static void expect_sites(const char *probe, struct plan_options options, const char *expected)
{
    static const char *const roles[] = {"entry", "exit", "tail", "follow", "reentry"};
    auto_ptr(probe_spec) spec = probe_spec_parse(probe, NULL);
    auto_ptr(plan) plan = plan_probe(spec, edges, &options, NULL);
    g_autoptr(GString) text = g_string_new(plan->refusals->len ? "refused " : "");
    for (unsigned i = 0; i < plan->sites->len; i++) {
        const struct site *site = &g_array_index(plan->sites, struct site, i);
        const struct symbol *function = binary_function_at(edges, site->address);
        bool is_own = site->role == SITE_ENTRY || strcmp(function->name, spec->name) == 0;
        g_string_append_printf(text, "%s%s%s+%d%s ", site->flags & SITE_AFTER_RETURN ? "uretprobe" : roles[site->role],
                               is_own ? "" : ":", is_own ? "" : function->name,
                               (int)(site->address - function->address), site->guard.length ? "?" : "");
    }
    cr_expect_str_eq(g_strchomp(text->str), expected, "%s: %s", probe, text->str);
}

static const struct plan_options counting = {0}, showing = {.values = true}, timing = {.returns = true};

Test(plan, moves_to_an_emulated_instruction)
{
    expect_sites("starts_with_push", counting, "entry+0");
    expect_sites("after_landing_pad", showing, "entry+4");
    expect_sites("after_sub", showing, "entry+9");
    expect_sites("reads_variable", counting, "entry+10");
    expect_sites("after_sub", (struct plan_options){.no_placement = true}, "entry+0");
}

Test(plan, keeps_what_is_read_intact)
{
    expect_sites("changes_argument", counting, "entry+4");
    expect_sites("changes_argument", showing, "entry+0");
    expect_sites("changes_argument if arg0 == 1", counting, "entry+0");
    expect_sites("changes_argument if arg1 == 1", counting, "entry+4");
    expect_sites("stores_first if arg0 == 1", counting, "entry+11");
    expect_sites("stores_first if arg0 == \"text\"", counting, "entry+0");
}

Test(plan, stays_where_a_count_could_change)
{
    static const char *const names[] = {"faults_first",    "divides_first",    "loops_to_second",     "loops_by_table",
                                        "loops_from_afar", "has_second_entry", "entered_by_neighbour"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        expect_sites(names[i], counting, "entry+0");
    expect_sites("loops_to_start", counting, "entry+4? reentry+4?");
    expect_sites("loops_by_count", counting, "refused");
}

Test(plan, a_stop_moves_only_past_a_landing_pad)
{
    const struct plan_options stopping = {.values = true, .stops = true};
    expect_sites("after_landing_pad", stopping, "entry+4");
    expect_sites("after_sub", stopping, "entry+0");
    expect_sites("starts_with_long_nop", stopping, "entry+9");
    expect_sites("starts_with_vex", stopping, "entry+5");
    expect_sites("starts_with_lock", stopping, "refused");
}

Test(plan, passes_or_refuses_what_the_gate_refuses)
{
    const struct plan_options unmoved = {.no_placement = true};
    expect_sites("starts_with_lock", unmoved, "entry+8");
    expect_sites("starts_with_vex", unmoved, "entry+5");
    expect_sites("starts_with_patch", unmoved, "entry+10");
    expect_sites("lies_in_data", counting, "refused");
    expect_sites("starts_with_exchange", counting, "entry+2");
    expect_sites("starts_with_exchange", showing, "refused");
    expect_sites("starts_with_syscall", counting, "refused");
    expect_sites("starts_with_syscall", (struct plan_options){.hardware = true}, "entry+0");
}

Test(plan, finds_exits)
{
    expect_sites("after_sub", timing, "entry+9 exit+18");
    expect_sites("only_returns", timing, "entry+0 exit+0");
    expect_sites("only_jumps", timing, "entry+0 follow+0 exit:jumped_to+4");
    expect_sites("jumps_if_odd", timing, "entry+4 follow+4? exit+9 exit:jumped_to+4");
    expect_sites("jumps_to_pointer", timing, "entry+0 tail+7?");
    expect_sites("runs_on", timing, "entry+0 exit:jumped_to+4");
    expect_sites("holds_data", timing, "refused");
}

Test(plan, keeps_off_calls_under_a_shadow_stack)
{
    expect_sites("after_sub", (struct plan_options){.call_sites = CALL_SITES_AVOIDED}, "entry+0");
    expect_sites("after_sub", (struct plan_options){.call_sites = CALL_SITES_FORBIDDEN}, "entry+0");
    expect_sites("holds_data", (struct plan_options){.call_sites = CALL_SITES_AVOIDED}, "entry+0");
    expect_sites("holds_data", (struct plan_options){.call_sites = CALL_SITES_FORBIDDEN}, "refused");
}

Test(plan, uses_a_uretprobe_only_on_request_and_where_the_return_address_is_unseen)
{
    const struct plan_options fast = {.returns = true, .fast_returns = true};
    expect_sites("only_returns", timing, "entry+0 exit+0");
    expect_sites("after_landing_pad", fast, "entry+4 uretprobe+4");
    expect_sites("after_sub", fast, "entry+0 uretprobe+0");
    expect_sites("reads_return_address", fast, "entry+0 exit+4");
}

Test(plan, an_exact_address_passes_the_gate)
{
    struct symbol symbol;
    g_autoptr(GError) error = NULL;
    cr_assert(binary_find_symbol(edges, "after_sub", &symbol));
    auto_ptr(plan) plan = plan_address(edges, symbol.address, "here", NULL);
    cr_expect(plan->sites->len == 1 && g_array_index(plan->sites, struct site, 0).address == symbol.address);
    cr_assert(binary_find_symbol(edges, "starts_with_syscall", &symbol));
    cr_expect_null(plan_address(edges, symbol.address, "here", &error));
    cr_expect(strstr(error->message, "system call"));
}

Test(plan, modules_and_nearest_names)
{
    static const struct {
        const char *probe;
        bool covers;
    } cases[] = {{"f", true},        {"libedges:f", true}, {"libedges.so:f", true},   {"libedges.so.1:f", true},
                 {"libed*:f", true}, {"libedge:f", false}, {"libedges.so.2:f", false}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_ptr(probe_spec) spec = probe_spec_parse(cases[i].probe, NULL);
        cr_expect_eq(probe_spec_covers(spec, edges, NULL), cases[i].covers, "%s", cases[i].probe);
    }
    auto_ptr(probe_spec) near = probe_spec_parse("only_retruns", NULL);
    auto_ptr(probe_spec) far = probe_spec_parse("zzzzzz", NULL);
    g_autofree char *names = probe_nearest_names(near, &edges, 1);
    cr_expect_str_eq(names, "only_returns");
    cr_expect_null(probe_nearest_names(far, &edges, 1));
}
