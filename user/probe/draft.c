#include "probe/draft.h"

#include "expr/values.h"
#include "symbols/kernel_enums.h"
#include "symbols/location.h"

/* The caller of an inlined copy is the function that it is in. */
static struct program return_address_of(const struct planner *planner, const struct draft *draft)
{
    struct plan *plan = planner->plan;
    uint64_t address = draft->site.address;
    g_autoptr(GArray) code = code_new();
    if (draft->site.is_inlined || !plan->binary) {
        code_emit(code, OP_REGISTER, REGISTER_PC, !draft->site.moved_past);
    } else if (draft->is_entry) {
        code_emit(code, OP_REGISTER, REGISTER_SP, CALL_FRAME_DISTANCE - draft->stack_change + RETURN_ADDRESS_OFFSET);
        code_emit(code, OP_LOAD, sizeof(uint64_t), 0);
    } else {
        return location_of_return_address(&(struct location_site){plan->binary, .address = address, .pc = address},
                                          &plan->arena);
    }
    return code_finish(code, &plan->arena);
}

static struct variable error_of(const struct draft *draft, struct arena *arena)
{
    struct variable error = variable_of_error(arena);
    if (!draft->results.count || !draft->results.items->location)
        error.location = NULL;
    return error;
}

static bool compile_condition(const struct planner *planner, struct draft *draft, const struct expr_scope *scope,
                              struct keeping *keeping, GError **error)
{
    struct arena *arena = &planner->plan->arena;
    struct site *site = &draft->site;
    if (!planner->defers)
        return !planner->condition || expr_compile(planner->condition, scope, arena, &site->condition, error);
    if (!keeping)
        return fail(error, STATUS_INVALID_ARGUMENT, "%s has no return to probe: drop retval and duration", draft->name);
    return expr_compile_split(planner->condition, scope, keeping, arena, &site->condition, &site->exit_condition,
                              error);
}

static bool compile_question(const struct planner *planner, struct draft *draft, const struct expr_scope *scope,
                             struct keeping *keeping, GError **error)
{
    const struct question *question = planner->options.question;
    struct arena *arena = &planner->plan->arena;
    struct site *site = &draft->site;
    if (site->flags & SITE_ENDS_SPAN)
        return !question->matches[1] || question_compile_match(question->matches[1], scope, arena, &site->match, error);
    if (!question_compile(question, scope, keeping, arena, &draft->answer, error))
        return false;
    site->tally = draft->answer.tally;
    site->match = draft->answer.match;
    site->key = draft->answer.key;
    site->flags |= (question_has_groups(question) ? SITE_HAS_GROUPS : 0) | (question->amount ? SITE_HAS_AMOUNT : 0) |
                   (draft->answer.is_amount_signed ? SITE_SIGNED_AMOUNT : 0);
    return true;
}

bool draft_compile(const struct planner *planner, struct draft *draft, GError **error)
{
    const struct plan_options *options = &planner->options;
    struct plan *plan = planner->plan;
    struct site *site = &draft->site;
    if (!planner->condition && !options->weight && !options->question)
        return true;
    struct expr_scope scope = {
        .binary = plan->binary,
        .address = site->address,
        .variables = draft->variables,
        .binder = options->binder,
        .function = draft->name,
        .error = draft->has_errors ? error_of(draft, &plan->arena) : (struct variable){0},
        .return_address = options->question ? return_address_of(planner, draft) : (struct program){0},
        .moved_by = site->address - site->origin,
        .stack_change = draft->stack_change,
    };
    g_autoptr(GArray) saves = code_new();
    struct keeping kept = {saves, 0, draft->results, site->flags & SITE_BEGINS_SPAN};
    struct keeping *keeping = site->flags & SITE_TRACKS_CALL ? &kept : NULL;
    if (!compile_condition(planner, draft, &scope, keeping, error) ||
        (options->weight && !expr_compile(options->weight, &scope, &plan->arena, &site->weight, error)) ||
        (options->question && !compile_question(planner, draft, &scope, keeping, error)))
        return false;
    site->saves = code_finish(saves, &plan->arena);
    return program_fits(site->saves) ||
           fail(error, STATUS_INVALID_ARGUMENT, "the expressions are too long; simplify them");
}

static struct variables shown_at_call(const struct planner *planner, const struct draft *draft)
{
    const struct question *question = planner->options.question;
    return question && question->prints->len ? draft->answer.printed : draft->variables;
}

struct program_inputs draft_inputs(const struct planner *planner, const struct draft *draft)
{
    const struct site *site = &draft->site;
    /* The user can look at anything in a stopped thread. */
    if (planner->options.stops)
        return (struct program_inputs){~(REGISTER_BIT(REGISTER_FLAGS)), .reads_memory = true};
    struct program_inputs all = {0};
    if (planner->options.values)
        all = values_inputs(draft->answer.keeps, shown_at_call(planner, draft));
    const struct program programs[] = {site->condition, site->weight, site->match, site->tally, site->saves};
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        struct program_inputs part = program_inputs(programs[i]);
        all.registers |= part.registers;
        all.reads_memory |= part.reads_memory;
    }
    if ((site->flags & SITE_GO_STACK) && (site->flags & (SITE_TRACKS_CALL | SITE_ENDS_SPAN)))
        all.registers |= REGISTER_BIT(REGISTER_GOROUTINE);
    return all;
}

void draft_add_values(const struct planner *planner, struct draft *draft)
{
    struct arena *arena = &planner->plan->arena;
    struct site *site = &draft->site;
    site->variables = shown_at_call(planner, draft);
    site->fetch = values_compile_fetch(draft->answer.keeps, site->variables, arena);

    struct variables printed = draft->answer.printed_at_exit;
    struct variable error = draft->has_errors ? error_of(draft, arena) : (struct variable){0};
    if (error.location && site->variables.items == draft->variables.items)
        printed = (struct variables){&error, 1};
    size_t count = printed.count + draft->results.count;
    struct variable *all = arena_new(arena, struct variable, count);
    for (size_t i = 0; i < count; i++)
        all[i] = i < printed.count ? printed.items[i] : draft->results.items[i - printed.count];
    site->exit_variables = (struct variables){all, count};
    site->result_count = draft->results.count;
    site->exit_fetch = values_compile_fetch(draft->answer.exit_keeps, site->exit_variables, arena);
}
