#include "expr/question.h"

#include <string.h>

#include "bpf/group_table.h"
#include "expr/compiler.h"

const struct type type_caller = {TYPE_POINTER, "caller", 8, 8, .target = &type_void};
const struct type type_cgroup = {TYPE_POINTER, "cgroup", 8, 8, .target = &type_void};

void question_init(struct question *question)
{
    *question = (struct question){g_ptr_array_new_with_free_func((GDestroyNotify)expr_destroy),
                                  .keys = g_ptr_array_new_with_free_func((GDestroyNotify)expr_destroy)};
}

void question_deinit(struct question *question)
{
    g_ptr_array_unref(question->prints);
    g_ptr_array_unref(question->keys);
    g_free(question->until);
    expr_destroy(question->amount);
    expr_destroy(question->matches[0]);
    expr_destroy(question->matches[1]);
}

bool question_add_list(GPtrArray *list, const char *text, GError **error)
{
    for (const char *rest = text; rest;) {
        struct expr *expr = expr_parse_item(&rest, error);
        if (!expr)
            return false;
        g_ptr_array_add(list, expr);
        for (size_t i = 0; i + 1 < list->len; i++) {
            if (g_str_equal(expr_label(list->pdata[i]), expr_label(expr)))
                return fail(error, STATUS_USAGE, "'%s' is given twice", expr_label(expr));
        }
    }
    return true;
}

static bool any_awaits_end(const GPtrArray *list, bool has_end)
{
    for (size_t i = 0; i < list->len; i++) {
        if (expr_awaits_end(list->pdata[i], has_end))
            return true;
    }
    return false;
}

bool question_awaits_end(const struct question *question, bool has_end)
{
    return question && (any_awaits_end(question->prints, has_end) || any_awaits_end(question->keys, has_end) ||
                        (question->amount && expr_awaits_end(question->amount, has_end)));
}

static bool any_is_caller(const GPtrArray *list)
{
    for (size_t i = 0; i < list->len; i++) {
        const struct node *root = ((const struct expr *)list->pdata[i])->root;
        if (root->kind == NODE_TOKEN && token_is(&root->token, "caller"))
            return true;
    }
    return false;
}

bool question_names_caller(const struct question *question)
{
    return any_is_caller(question->prints) || any_is_caller(question->keys);
}

struct asking {
    const struct expr_scope *scope;
    struct keeping *keeping;
    struct arena *arena;
    GError **error;
};

/* Its code is for the end of the call if the expression waits for that. */
static struct compiler compiler_for(const struct asking *asking, const struct expr *expr, GArray *code, GError **error)
{
    bool is_at_end = asking->keeping && expr_awaits_end(expr, true);
    return (struct compiler){compile_any_node,
                             expr,
                             asking->scope,
                             asking->arena,
                             error,
                             code,
                             .keeping = is_at_end ? asking->keeping : NULL};
}

static void emit_attempt(GArray *into, struct program program, enum vm_opcode store, unsigned slot)
{
    size_t try = code_leap(into, OP_TRY);
    code_append(into, program);
    code_emit(into, store, slot, 0);
    code_land(into, try);
}

/* A word of the call that is used at its end is saved until then. */
static bool emit_kept(const struct asking *asking, struct compiler *compiler, unsigned slot, GArray *tally)
{
    struct program program;
    if (!compiler_finish(compiler, compiler->code, &program))
        return false;
    if (!asking->keeping || compiler->keeping) {
        emit_attempt(tally, program, OP_KEEP, slot);
        return true;
    }
    if (!compiler_check_saved_slots(compiler, asking->keeping, compiler->expr->root))
        return false;
    emit_attempt(asking->keeping->saves, program, OP_SAVE, asking->keeping->slots);
    emit_attempt(tally, (struct program){&(struct vm_op){.code = OP_SAVED, .operand = asking->keeping->slots++}, 1},
                 OP_KEEP, slot);
    return true;
}

static void push_return_address(struct compiler *compiler, const struct operand *operand)
{
    if (compiler->scope->return_address.length)
        code_append(compiler->code, compiler->scope->return_address);
    else
        compiler_lack(compiler, operand, "no unwind table says where the return address is");
}

static bool compile_key_word(struct compiler *compiler, struct operand *operand, struct key_part *part)
{
    const struct type *type = operand->type;
    const struct contents *contents = type_contents(type);
    if (contents ? contents_have_extent(contents) : !type_is_word(type))
        return compiler_fail(compiler, operand->node,
                             "a key must be an integer, an enum, a pointer or a string, and '%s' is none%s", type->name,
                             contents                    ? "; use an element, len() or str()"
                             : type->kind == TYPE_STRUCT ? "; name one of its members"
                                                         : "");
    if (!compile_load(compiler, operand))
        return false;
    *part = (struct key_part){part->label, KEY_WORD, .type = operand->is_untyped ? NULL : operand->type};
    return true;
}

static bool compile_error_key(struct compiler *compiler, struct operand *operand)
{
    compile_place(compiler, operand);
    struct operand whole = *operand;
    if (!compile_load(compiler, &whole))
        return false;
    code_emit(compiler->code, OP_PICK, 0, 0);
    size_t if_nil = code_leap(compiler->code, OP_JUMP_IF_ZERO);
    code_op(compiler->code, OP_DROP);
    operand->code_start = compiler->code->len;
    if (!compile_text(compiler, operand, VM_KEY_TEXT_SIZE))
        return false;
    code_op(compiler->code, OP_INTERN_TEXT);
    code_land(compiler->code, if_nil);
    return true;
}

static bool compile_foreign_key(struct compiler *compiler, struct operand *operand)
{
    const struct foreign_values *foreign = type_contents(operand->type)->foreign;
    compile_place(compiler, operand);
    struct operand as_number = *operand;
    compile_bytes(compiler, operand, 0, sizeof(uint64_t));
    foreign->emit_is_text(foreign, compiler->code);
    size_t if_no_text = code_leap(compiler->code, OP_JUMP_IF_ZERO);
    if (!compile_text(compiler, operand, VM_KEY_TEXT_SIZE))
        return false;
    code_op(compiler->code, OP_INTERN_TEXT);
    size_t when_done = code_leap(compiler->code, OP_JUMP);
    code_land(compiler->code, if_no_text);
    bool is_loaded = compile_load(compiler, &as_number);
    code_land(compiler->code, when_done);
    return is_loaded;
}

static bool compile_key(struct compiler *compiler, struct key_part *part)
{
    struct operand operand;
    if (!compile_node(compiler, compiler->expr->root, &operand) || !compile_unwrap(compiler, &operand, UNWRAP_AS_SHOWN))
        return false;
    if (operand.form == OPERAND_STRING) {
        *part = (struct key_part){part->label, KEY_CONSTANT, .text = arena_strdup(compiler->arena, operand.text)};
        code_emit(compiler->code, OP_CONSTANT, 0, 0);
    } else if (operand.form == OPERAND_CALLER) {
        part->kind = KEY_NAME;
        push_return_address(compiler, &operand);
        code_emit(compiler->code, OP_INTERN_NAME, NAMED_CALLER, 0);
    } else if (operand.form == OPERAND_CGROUP) {
        part->kind = KEY_NAME;
        code_emit(compiler->code, OP_CONSTANT, 0, 0);
        code_emit(compiler->code, OP_INTERN_NAME, NAMED_CGROUP, 0);
    } else if (type_contents(operand.type) && type_contents(operand.type)->kind == CONTENTS_FOREIGN) {
        part->kind = KEY_FOREIGN;
        return compile_foreign_key(compiler, &operand);
    } else if (operand_is_text(&operand)) {
        const struct contents *contents = type_contents(operand.type);
        part->kind = contents && contents->kind == CONTENTS_INTERFACE ? KEY_MESSAGE : KEY_TEXT;
        if (part->kind == KEY_MESSAGE && !contents->has_methods)
            return compiler_fail(compiler, operand.node, "an interface is a key only if it is an error");
        if (part->kind == KEY_MESSAGE)
            return compile_error_key(compiler, &operand);
        if (!compile_text(compiler, &operand, VM_KEY_TEXT_SIZE))
            return false;
        code_op(compiler->code, OP_INTERN_TEXT);
    } else {
        return compile_key_word(compiler, &operand, part);
    }
    return true;
}

/* What is only unavailable is shown as that, so that no call is left out for it. */
static bool forgive_unavailable(const struct asking *asking, GError *problem)
{
    if (problem->code == STATUS_UNAVAILABLE) {
        g_error_free(problem);
        return true;
    }
    g_propagate_error(asking->error, problem);
    return false;
}

static bool compile_tally(const struct asking *asking, const struct question *question, struct answer *answer)
{
    g_autoptr(GArray) tally = code_new();
    struct key_part *key = arena_new(asking->arena, struct key_part, question->keys->len);
    answer->key = key;
    for (size_t i = 0; i < question->keys->len; i++) {
        g_autoptr(GArray) code = code_new();
        GError *problem = NULL;
        struct compiler compiler = compiler_for(asking, question->keys->pdata[i], code, &problem);
        key[i].label = expr_label(compiler.expr);
        if (compile_key(&compiler, &key[i]) && emit_kept(asking, &compiler, i, tally))
            continue;
        answer->unavailable = key[i].label;
        if (!forgive_unavailable(asking, problem))
            return false;
    }
    if (question->amount) {
        g_autoptr(GArray) code = code_new();
        struct compiler compiler = compiler_for(asking, question->amount, code, asking->error);
        struct operand amount;
        if (!compile_value(&compiler, compiler.expr->root, &amount) || !emit_kept(asking, &compiler, VALUE_SLOT, tally))
            return false;
        answer->is_amount_signed = amount.type->is_signed;
    }
    answer->tally = code_finish(tally, asking->arena);
    return program_fits(answer->tally) ||
           fail(asking->error, STATUS_INVALID_ARGUMENT, "the keys are too long; simplify them");
}

/* The reader of an event has its registers and no more, so it can compute only from those. */
static bool can_be_repeated(struct program program)
{
    for (const struct vm_op *op = program.ops; program.length && op < program.ops + program.length; op++) {
        bool computes = op->code > OP_MATCH && op->code <= OP_LESS_SIGNED;
        if (!computes && op->code != OP_CONSTANT && op->code != OP_REGISTER)
            return false;
    }
    return true;
}

struct printing {
    GArray *keeps;
    GArray *variables;
    unsigned slots;
};

/* Has BPF compute the pieces that the reader cannot, and put the results into the event. */
static bool keep_pieces(struct compiler *compiler, struct printing *printing, struct variable *variable)
{
    const struct location *location = variable->location;
    g_autofree struct piece *pieces = location ? g_memdup2(location->pieces, location->count * sizeof *pieces) : NULL;
    for (struct piece *piece = pieces; location && piece < pieces + location->count; piece++) {
        if (can_be_repeated(piece->program))
            continue;
        if (printing->slots == VM_KEPT_SLOTS || !program_fits(piece->program))
            return compiler_fail(compiler, compiler->expr->root, "there is too much to print; leave something out");
        g_autoptr(GArray) code = code_new();
        code_append(code, piece->program);
        code_emit(code, OP_COPY_WORD, printing->slots, 0);
        emit_attempt(printing->keeps, code_view(code), OP_KEEP, printing->slots);
        struct vm_op kept = {.code = OP_KEPT, .operand = printing->slots++};
        piece->program = (struct program){arena_copy(compiler->arena, &kept, sizeof kept), 1};
    }
    variable->location = location ? location_new(pieces, location->count, compiler->arena) : NULL;
    return true;
}

static struct variable variable_of_comm(struct arena *arena)
{
    struct piece words[2];
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        struct vm_op op = {.code = OP_COMM, .operand = i};
        words[i] = (struct piece){PIECE_COMPUTED, 0, i * sizeof(uint64_t), sizeof(uint64_t),
                                  .program = {arena_copy(arena, &op, sizeof op), 1}};
    }
    return (struct variable){.type = type_array_of(&type_char, 2 * sizeof(uint64_t), arena),
                             .location = location_new(words, G_N_ELEMENTS(words), arena)};
}

static bool compile_printed(struct compiler *compiler, struct variable *variable)
{
    struct arena *arena = compiler->arena;
    struct operand operand;
    if (!compile_node(compiler, compiler->expr->root, &operand))
        return false;
    bool is_open_array = operand.type->kind == TYPE_ARRAY && !operand.type->count;
    if ((operand.bit_size || is_open_array) && !compile_load(compiler, &operand))
        return false;
    *variable = (struct variable){.type = operand.is_untyped ? NULL : operand.type};
    if (operand.form == OPERAND_COMM) {
        *variable = variable_of_comm(arena);
    } else if (operand.form == OPERAND_STRING) {
        struct piece text = {PIECE_CONSTANT, .size = operand.text_length + 1,
                             .bytes = arena_copy(arena, operand.text, operand.text_length)};
        *variable = (struct variable){.type = type_array_of(&type_char, text.size, arena),
                                      .location = location_new(&text, 1, arena)};
    } else if (operand.form == OPERAND_ADDRESS || operand.form == OPERAND_LOCATED) {
        struct place place = compile_place(compiler, &operand);
        variable->location = location_from_offset(place.location, place.offset, arena);
    } else {
        if (operand.form == OPERAND_CALLER)
            push_return_address(compiler, &operand);
        else if (operand.form == OPERAND_CGROUP)
            code_emit(compiler->code, OP_CONSTANT, 0, 0);
        variable->type = operand.form == OPERAND_VALUE    ? variable->type
                         : operand.form == OPERAND_CALLER ? &type_caller
                                                          : &type_cgroup;
        variable->location = location_of_code(PIECE_COMPUTED, compiler->code, sizeof(uint64_t), arena);
    }
    return !compiler->lacks_value;
}

static bool compile_prints(const struct asking *asking, const GPtrArray *prints, bool at_end, struct program *keeps,
                           struct variables *printed)
{
    g_autoptr(GArray) keeps_code = code_new();
    g_autoptr(GArray) variables = g_array_new(false, false, sizeof(struct variable));
    struct printing printing = {keeps_code, variables, 0};
    for (size_t i = 0; i < prints->len; i++) {
        g_autoptr(GArray) code = code_new();
        GError *problem = NULL;
        struct compiler compiler = compiler_for(asking, prints->pdata[i], code, &problem);
        struct variable variable = {0};
        if (!compiler.keeping == at_end)
            continue;
        if (!compile_printed(&compiler, &variable) || !keep_pieces(&compiler, &printing, &variable)) {
            variable.location = NULL;
            if (!forgive_unavailable(asking, problem))
                return false;
        }
        variable.name = expr_label(compiler.expr);
        g_array_append_val(variables, variable);
    }
    *keeps = code_finish(keeps_code, asking->arena);
    *printed = (struct variables){arena_copy(asking->arena, variables->data, variables->len * sizeof(struct variable)),
                                  variables->len};
    return keeps->length <= VM_MAX_OPS / 2 ||
           fail(asking->error, STATUS_INVALID_ARGUMENT, "there is too much to print; leave something out");
}

bool question_compile_match(const struct expr *match, const struct expr_scope *scope, struct arena *arena,
                            struct program *out, GError **error)
{
    g_autoptr(GArray) code = code_new();
    struct compiler compiler = {compile_any_node, match, scope, arena, error, .code = code};
    struct operand operand;
    if (!compile_node(&compiler, match->root, &operand) || !compile_unwrap(&compiler, &operand, UNWRAP_POINTERS))
        return false;
    return (operand_is_text(&operand) ? compile_text_hash(&compiler, &operand) : compile_load(&compiler, &operand)) &&
           compiler_finish(&compiler, code, out);
}

bool question_compile(const struct question *question, const struct expr_scope *scope, struct keeping *keeping,
                      struct arena *arena, struct answer *answer, GError **error)
{
    struct asking asking = {scope, keeping, arena, error};
    *answer = (struct answer){0};
    return compile_tally(&asking, question, answer) &&
           compile_prints(&asking, question->prints, false, &answer->keeps, &answer->printed) &&
           compile_prints(&asking, question->prints, true, &answer->exit_keeps, &answer->printed_at_exit) &&
           (!question->matches[0] || question_compile_match(question->matches[0], scope, arena, &answer->match, error));
}
