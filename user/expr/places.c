/* The parts of an expression that name a place, and how a value is loaded from one. */
#include <string.h>

#include "expr/compiler.h"
#include "symbols/variable_global.h"

enum {
    MAX_LISTED_NAMES = 24,
    MAX_SEARCHED_MEMBERS = 1 << 16,
    COMM_SIZE = 16,
};

/* Stands in for the value, so that the rest of the expression is still checked. */
static void lack_value(struct compiler *compiler, const struct operand *operand, const char *reason)
{
    if (!compiler->lacks_value)
        expr_error_set(compiler->expr, operand->node->token.position, compiler->error, STATUS_UNAVAILABLE,
                       "this value is unavailable here: %s", reason);
    compiler->lacks_value = true;
    code_emit(compiler->code, OP_CONSTANT, 0, 0);
}

static void list_name(GString *list, size_t *count, const char *name)
{
    if (name && ++*count <= MAX_LISTED_NAMES + 1)
        g_string_append_printf(list, "%s%s", list->len ? ", " : "", *count > MAX_LISTED_NAMES ? "..." : name);
}

static bool refuse_name(struct compiler *compiler, const struct node *node)
{
    g_autoptr(GString) names = g_string_new("");
    size_t count = 0;
    for (size_t i = 0; i < compiler->scope->variables.count; i++)
        list_name(names, &count, compiler->scope->variables.items[i].name);
    return compiler_fail(compiler, node, "nothing is named '%s' here; in scope: %s%spid, tid, comm", node->token.text,
                         names->str, count ? ", " : "");
}

static const struct variable *find_variable(struct variables variables, const char *name)
{
    guint64 index;
    for (size_t i = 0; i < variables.count; i++)
        if (g_strcmp0(variables.items[i].name, name) == 0)
            return &variables.items[i];
    if (g_str_has_prefix(name, "arg") && g_ascii_string_to_unsigned(name + 3, 10, 0, G_MAXINT, &index, NULL))
        for (size_t i = 0; i < variables.count; i++)
            if (!variables.items[i].is_local && index-- == 0)
                return &variables.items[i];
    return NULL;
}

static bool locate(const struct variable *variable, struct operand *out)
{
    out->form = OPERAND_LOCATED;
    out->type = variable->type ?: type_integer(sizeof(long), true);
    out->is_untyped = !variable->type || variable->may_be_pointer;
    out->location = variable->location;
    return true;
}

static bool push(struct compiler *compiler, enum vm_opcode opcode, uint64_t value, const struct type *type,
                 struct operand *out)
{
    code_emit(compiler->code, opcode, 0, value);
    out->type = type;
    return true;
}

static bool compile_return_name(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if (!compiler->entry_code)
        return compiler_fail(compiler, node, "'%s' is known only in the condition of a function's return",
                             node->token.text);
    if (token_is(&node->token, "duration"))
        return push(compiler, OP_DURATION, 0, type_integer(sizeof(long), true), out);
    size_t index = g_ascii_strtoull(node->token.text + strlen("retval"), NULL, 10);
    if (!compiler->results.count)
        return compiler_fail(compiler, node, "the function returns nothing");
    if (index >= compiler->results.count)
        return compiler_fail(compiler, node, "the function has %zu result%s", compiler->results.count,
                             compiler->results.count == 1 ? "" : "s");
    return locate(&compiler->results.items[index], out);
}

static bool compile_builtin(struct compiler *compiler, const struct token *name, struct operand *out)
{
    const struct type *expected = compiler->expected, *integer = type_integer(sizeof(int), true);
    for (size_t i = 0; expected && i < expected->count; i++) {
        uint64_t value = expected->enumerators[i].value;
        if (token_is(name, expected->enumerators[i].name))
            return push(compiler, OP_CONSTANT, value, value <= INT32_MAX ? integer : expected, out);
    }
    if (token_is(name, "pid") || token_is(name, "tid"))
        return push(compiler, token_is(name, "pid") ? OP_PID : OP_TID, 0, integer, out);
    if (token_is(name, "true") || token_is(name, "false"))
        return push(compiler, OP_CONSTANT, token_is(name, "true"), &type_bool, out);
    if (token_is(name, "NULL") || token_is(name, "nullptr"))
        return push(compiler, OP_CONSTANT, 0, type_pointer_to(&type_void, compiler->arena), out);
    out->form = OPERAND_COMM;
    return token_is(name, "comm");
}

bool compile_name(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct expr_scope *scope = compiler->scope;
    const struct variable *variable = find_variable(scope->variables, node->token.text);
    struct variable global;
    *out = (struct operand){OPERAND_VALUE, node, .type = &type_void};
    if (node->needs_return && !(variable && compiler->is_stopped))
        return compile_return_name(compiler, node, out);
    if (variable)
        return locate(variable, out);
    if (compile_builtin(compiler, &node->token, out))
        return true;
    switch (global_find_variable(scope->binary, scope->address, node->token.text, &global, compiler->arena)) {
    case GLOBAL_FOUND:
        return locate(&global, out);
    case GLOBAL_AMBIGUOUS:
        return compiler_fail(compiler, node, "several things are named '%s'; add its namespace, or use a number",
                             node->token.text);
    default:
        return refuse_name(compiler, node);
    }
}

bool compile_address(struct compiler *compiler, struct operand *operand)
{
    if ((operand->form != OPERAND_ADDRESS && operand->form != OPERAND_LOCATED) || operand->bit_size)
        return compiler_fail(compiler, operand->node, "this has no address");
    if (operand->form == OPERAND_LOCATED &&
        !location_emit_address(operand->location, operand->offset, operand->type->size, compiler->code))
        lack_value(compiler, operand, "it is not in memory");
    operand->form = OPERAND_ADDRESS;
    return true;
}

/* Pushes up to eight of an operand's bytes. An address stays below them. */
static void push_bytes(struct compiler *compiler, const struct operand *operand, uint64_t skip, size_t size)
{
    if (operand->form == OPERAND_ADDRESS) {
        code_emit(compiler->code, OP_PICK, 0, 0);
        code_offset(compiler->code, skip);
        code_emit(compiler->code, OP_LOAD, size, 0);
    } else if (!location_emit_load(operand->location, operand->offset + skip, size, compiler->code)) {
        lack_value(compiler, operand,
                   operand->location ? "it is in a vector register, or partly optimised away"
                                     : "the compiler has optimised it away");
    }
}

static void drop_address(struct compiler *compiler, const struct operand *operand)
{
    if (operand->form == OPERAND_ADDRESS) {
        code_op(compiler->code, OP_SWAP);
        code_op(compiler->code, OP_DROP);
    }
}

static void load_word(struct compiler *compiler, const struct operand *operand)
{
    GArray *code = compiler->code;
    unsigned bits = operand->bit_size ?: operand->type->size * 8;
    size_t bytes = (operand->bit_offset + bits + 7) / 8;
    bool straddles = bytes > sizeof(uint64_t);
    if (operand->form == OPERAND_ADDRESS && !straddles)
        code_emit(code, OP_LOAD, bytes, 0);
    else
        push_bytes(compiler, operand, straddles, bytes - straddles);
    if (straddles) {
        code_apply(code, OP_SHIFT_LEFT, 8 - operand->bit_offset);
        if (operand->form == OPERAND_ADDRESS) {
            code_op(code, OP_SWAP);
            code_emit(code, OP_LOAD, 1, 0);
        } else {
            push_bytes(compiler, operand, 0, 1);
        }
    }
    if (operand->bit_offset)
        code_apply(code, OP_SHIFT_RIGHT, operand->bit_offset);
    if (straddles)
        code_op(code, OP_OR);
    if (operand->bit_size || operand->type->is_signed)
        code_extend(code, bits, operand->type->is_signed);
}

bool compile_load(struct compiler *compiler, struct operand *operand)
{
    const struct type *type = operand->type;
    if (operand->form == OPERAND_VALUE)
        return true;
    if (operand->form >= OPERAND_STRING)
        return compiler_fail(compiler, operand->node, "a string can only be compared, as in name == \"text\"");
    if (type->kind == TYPE_FLOAT)
        return compiler_fail(compiler, operand->node, "floating point cannot be used in an expression");
    if (type->kind == TYPE_ARRAY) {
        operand->type = type_pointer_to(type->target, compiler->arena);
        if (operand->form == OPERAND_LOCATED &&
            !location_emit_address(operand->location, operand->offset, type->size, compiler->code))
            lack_value(compiler, operand, "the array is not in memory");
    } else if (type_is_word(type)) {
        load_word(compiler, operand);
    } else {
        return compiler_fail(compiler, operand->node, "'%s' is no integer or pointer of up to 64 bits%s", type->name,
                             type->kind == TYPE_STRUCT ? "; name one of its members" : "");
    }
    operand->form = OPERAND_VALUE;
    return true;
}

/* A unit often only declares a struct that another defines. */
static const struct type *completed(const struct compiler *compiler, const struct type *type)
{
    Dwarf_Die die = type->die;
    const char *name = type->kind == TYPE_OPAQUE && die.addr ? dwarf_diename(&die) : NULL;
    return (name ? global_find_type(compiler->scope->binary, compiler->scope->address, name) : NULL) ?: type;
}

bool compile_dereference(struct compiler *compiler, struct operand *operand)
{
    if (operand->type->kind != TYPE_POINTER)
        return compiler_fail(compiler, operand->node, "'%s' is not a pointer; cast it to one, as in *(int *)arg0",
                             operand->type->name);
    *operand =
        (struct operand){OPERAND_ADDRESS, operand->node, .type = completed(compiler, type_target(operand->type))};
    return true;
}

static void step_into(struct compiler *compiler, struct operand *operand, const struct member *member)
{
    if (operand->form == OPERAND_ADDRESS)
        code_offset(compiler->code, member->offset);
    operand->offset += member->offset;
    operand->type = completed(compiler, member->type);
    operand->bit_offset = member->bit_offset;
    operand->bit_size = member->bit_size;
}

struct member_search {
    const char *name;
    GString *others;
    size_t count;
};

/* A class's own members hide those of its bases. */
static bool find_member(const struct type *type, struct member_search *search, struct member *found)
{
    for (size_t i = 0; i < type->count; i++) {
        *found = type->members[i];
        if (g_strcmp0(found->name, search->name) == 0)
            return true;
        list_name(search->others, &search->count, found->name);
    }
    for (const struct member *inner = type->members; inner < type->members + type->count; inner++) {
        if ((!inner->name || inner->is_base) && inner->type->kind == TYPE_STRUCT &&
            (search->count += search->count > MAX_LISTED_NAMES) < MAX_SEARCHED_MEMBERS &&
            find_member(inner->type, search, found)) {
            found->offset += inner->offset;
            return true;
        }
    }
    return false;
}

/* "." and "->" mean the same, as Rust and Go have only the first. */
bool compile_member_of(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if ((out->type->kind == TYPE_POINTER || out->type->kind == TYPE_ARRAY) &&
        (!compile_load(compiler, out) || !compile_dereference(compiler, out)))
        return false;
    if (out->is_untyped)
        return compiler_fail(compiler, node,
                             "without debug information there are no members; write *(int *)(arg0 + 8)");
    if (out->type->kind != TYPE_STRUCT)
        return compiler_fail(compiler, node, "'%s' has no members that the debug information describes",
                             out->type->name);
    g_autoptr(GString) others = g_string_new("");
    struct member member;
    if (!find_member(out->type, &(struct member_search){node->token.text, .others = others}, &member))
        return compiler_fail(compiler, node, "'%s' has no member '%s'; it has: %s", out->type->name, node->token.text,
                             others->str);
    step_into(compiler, out, &member);
    return true;
}

void compile_fixed_element(struct compiler *compiler, struct operand *array, uint64_t index)
{
    const struct type *element = array->type->target;
    step_into(compiler, array, &(struct member){.type = element, .offset = index * element->size});
}

static uint64_t word_of(const char *bytes, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* With a verdict so far on the stack, compares bytes while that stays true. An address lies below it. */
static void match_bytes(struct compiler *compiler, const struct operand *operand, const char *bytes, size_t size)
{
    GArray *code = compiler->code;
    g_autoptr(GArray) mismatches = g_array_new(false, false, sizeof(size_t));
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sizeof(uint64_t));
        size_t leap = code_leap(code, OP_JUMP_IF_ZERO);
        g_array_append_val(mismatches, leap);
        if (operand->form == OPERAND_ADDRESS) {
            code_emit(code, OP_PICK, 0, 0);
            code_offset(code, done);
            code_emit(code, OP_MATCH, part, word_of(bytes + done, part));
            continue;
        }
        if (operand->form == OPERAND_COMM) {
            code_emit(code, OP_COMM, done / sizeof(uint64_t), 0);
            code_extend(code, part * 8, false);
        } else {
            push_bytes(compiler, operand, done, part);
        }
        code_apply(code, OP_EQUAL, word_of(bytes + done, part));
    }
    if (mismatches->len) {
        code_emit(code, OP_JUMP, 1, 0);
        for (size_t i = 0; i < mismatches->len; i++)
            code_land(code, g_array_index(mismatches, size_t, i));
        code_emit(code, OP_CONSTANT, 0, 0);
    }
    drop_address(compiler, operand);
}

/* Leaves the address of a &str's bytes, and above it whether there are `length` of them. */
static void open_text(struct compiler *compiler, struct operand *operand, size_t length)
{
    push_bytes(compiler, operand, 0, sizeof(uint64_t));
    if (operand->form == OPERAND_ADDRESS)
        code_op(compiler->code, OP_SWAP);
    push_bytes(compiler, operand, sizeof(uint64_t), sizeof(uint64_t));
    drop_address(compiler, operand);
    code_apply(compiler->code, OP_EQUAL, length);
    operand->form = OPERAND_ADDRESS;
}

bool compile_string_match(struct compiler *compiler, struct operand *operand, const struct token *literal)
{
    const struct type *type = operand->type;
    if (type->is_text) {
        open_text(compiler, operand, literal->length);
        match_bytes(compiler, operand, literal->text, literal->length);
        return true;
    }
    size_t room = SIZE_MAX;
    if (operand->form == OPERAND_COMM) {
        if (literal->length >= COMM_SIZE)
            return compiler_fail(compiler, operand->node, "the kernel keeps only the first %d bytes of a thread's name",
                                 COMM_SIZE - 1);
    } else if (type->kind == TYPE_ARRAY && type->target->size == 1 && type->count > 1) {
        room = type->count; /* A full array has no NUL. One of a single element is the old way to say "open". */
    } else {
        if (!compile_load(compiler, operand))
            return false;
        if (!operand->is_untyped && (operand->type->kind != TYPE_POINTER || type_target(operand->type)->size > 1))
            return compiler_fail(compiler, operand->node, "'%s' is not a string; cast it to (char *) if it holds one",
                                 type->name);
        operand->form = OPERAND_ADDRESS;
    }
    code_emit(compiler->code, OP_CONSTANT, 0, literal->length <= room);
    match_bytes(compiler, operand, literal->text, MIN(literal->length + 1, room));
    return true;
}
