#include "unwind/go_rules.h"

#include "arch/unwind_code.h"
#include "symbols/go_functions.h"
#include "symbols/symbol_table.h"

enum role {
    ROLE_ROOT,
    ROLE_ROOT_IN_CALL,
    ROLE_SWITCHES,            /* it notes its own stack pointer in the goroutine, and calls on the thread's stack */
    ROLE_GROWS,               /* the same, but it notes its caller's */
    ROLE_KEEPS_FRAME_POINTER, /* while it calls the vDSO on another stack */
    ROLE_CALLED_FROM_C,       /* its table lacks the room for C's registers, and its frame pointer may be a decoy */
    ROLE_CALLS_BACK,
};

static const struct {
    const char *name;
    enum role role;
} functions[] = {
    {"runtime.goexit", ROLE_ROOT},          {"runtime.mstart", ROLE_ROOT},
    {"runtime.rt0_go", ROLE_ROOT},          {"runtime.mcall", ROLE_ROOT_IN_CALL},
    {"runtime.systemstack", ROLE_SWITCHES}, {"runtime.asmcgocall", ROLE_SWITCHES},
    {"runtime.morestack", ROLE_GROWS},      {"runtime.nanotime1", ROLE_KEEPS_FRAME_POINTER},
    {"time.now", ROLE_KEEPS_FRAME_POINTER}, {"runtime.vgetrandom1", ROLE_KEEPS_FRAME_POINTER},
    {"crosscall2", ROLE_CALLED_FROM_C},     {"runtime.cgocallback", ROLE_CALLS_BACK},
};

static bool is_named(const struct symbol *function, const char *name)
{
    if (!g_str_has_prefix(function->name, name))
        return false;
    const char *suffix = function->name + strlen(name);
    return !*suffix || g_str_equal(suffix, ".abi0");
}

static bool rule_for_role(enum role role, const struct memory *code, const struct symbol *function, uint64_t pc,
                          bool is_return, struct rule *rule)
{
    if (role == ROLE_CALLS_BACK)
        return code_rule_in_callback(code, function->address, function->size, pc, rule);
    if (role == ROLE_KEEPS_FRAME_POINTER || role == ROLE_CALLED_FROM_C) {
        *rule = (role == ROLE_CALLED_FROM_C ? code_rule_in_file : code_rule_across_stacks)(code, pc, is_return);
        return true;
    }
    if (role == ROLE_SWITCHES || role == ROLE_GROWS)
        return code_rule_off_goroutine(code, function->address, function->size, pc, is_return, role == ROLE_GROWS,
                                       rule);
    *rule = (struct rule){.kind = RULE_ROOT};
    return role == ROLE_ROOT || is_return;
}

bool go_rule(struct binary *binary, const struct memory *code, uint64_t pc, bool is_return, struct rule *rule)
{
    if (is_return && code_is_goroutine_exit(code, pc)) {
        *rule = (struct rule){.kind = RULE_ROOT};
        return true;
    }
    const struct symbol *function = binary_function_at(binary, pc - is_return);
    for (size_t i = 0; function && i < G_N_ELEMENTS(functions); i++) {
        if (is_named(function, functions[i].name))
            return rule_for_role(functions[i].role, code, function, pc, is_return, rule);
    }
    int32_t depth;
    if (!function || !go_function_stack_depth(binary, function->address, pc - is_return, &depth))
        return false;
    *rule =
        (struct rule){RULE_OFFSETS, REGISTER_SP, RETURN_ADDRESS_OFFSET, .offset = depth + (int32_t)sizeof(uint64_t)};
    return true;
}
