/* The parts of an expression that name a place, and how a value is loaded from one. */
#include <string.h>

#include "expr/compiler.h"
#include "symbols/variable_global.h"

enum {
    MAX_SEARCHED_MEMBERS = 1 << 16
};

bool compile_address(struct compiler *compiler, struct operand *operand)
{
    if ((operand->form != OPERAND_ADDRESS && operand->form != OPERAND_LOCATED) || operand->bit_size)
        return compiler_fail(compiler, operand->node, "%s has no address", operand->bit_size ? "a bit field" : "this");
    if (operand->form == OPERAND_LOCATED &&
        !location_emit_address(operand->location, operand->offset, operand->type->size, compiler->code))
        compiler_lack(compiler, operand, "it is not in memory");
    operand->form = OPERAND_ADDRESS;
    return true;
}

void compile_bytes(struct compiler *compiler, const struct operand *operand, uint64_t skip, size_t size)
{
    if (operand->form == OPERAND_ADDRESS) {
        code_emit(compiler->code, OP_PICK, 0, 0);
        code_offset(compiler->code, skip);
        code_emit(compiler->code, OP_LOAD, size, 0);
    } else if (!location_emit_load(operand->location, operand->offset + skip, size, compiler->code)) {
        compiler_lack(compiler, operand, NULL);
    }
}

void compile_drop_address(struct compiler *compiler, const struct operand *operand)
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
        compile_bytes(compiler, operand, straddles, bytes - straddles);
    if (straddles) {
        code_apply(code, OP_SHIFT_LEFT, 8 - operand->bit_offset);
        if (operand->form == OPERAND_ADDRESS) {
            code_op(code, OP_SWAP);
            code_emit(code, OP_LOAD, 1, 0);
        } else {
            compile_bytes(compiler, operand, 0, 1);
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
    if (operand->form >= OPERAND_CALLER)
        return compiler_fail(
            compiler, operand->node, "'%s' has a name only for --by and --print; %s", operand->node->token.text,
            operand->form == OPERAND_CALLER ? "snag record -e keeps whole stacks" : "choose one with --cgroup");
    if (type_contents(type))
        return compile_standard_load(compiler, operand);
    if (operand->form >= OPERAND_STRING)
        return compiler_fail(compiler, operand->node, "a string can only be compared, as in name == \"text\"");
    if (type->kind == TYPE_FLOAT)
        return compiler_fail(compiler, operand->node, "floating point cannot be used in an expression");
    if (type->kind == TYPE_ARRAY) {
        operand->type = type_pointer_to(type->target, compiler->arena);
        if (operand->form == OPERAND_LOCATED &&
            !location_emit_address(operand->location, operand->offset, type->size, compiler->code))
            compiler_lack(compiler, operand, "the array is not in memory");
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
    return (name ? global_find_type(type->binary, compiler->scope->address, name) : NULL) ?: type;
}

bool compile_dereference(struct compiler *compiler, struct operand *operand)
{
    if (operand->type->kind != TYPE_POINTER)
        return compiler_fail(compiler, operand->node, "'%s' is not a pointer; cast it to one, as in *(int *)arg0",
                             operand->type->name);
    *operand = (struct operand){OPERAND_ADDRESS, operand->node, .type = completed(compiler, type_target(operand->type)),
                                .code_start = operand->code_start};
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
        compiler_list_name(search->others, &search->count, found->name);
    }
    for (const struct member *inner = type->members; inner && inner < type->members + type->count; inner++) {
        if ((!inner->name || inner->is_base) && inner->type->kind == TYPE_STRUCT &&
            (search->count += search->count > MAX_LISTED_NAMES) < MAX_SEARCHED_MEMBERS &&
            find_member(inner->type, search, found)) {
            found->offset += inner->offset;
            return true;
        }
    }
    return false;
}

static bool has_member(const struct type *type, const char *name)
{
    g_autoptr(GString) others = g_string_new("");
    return find_member(type, &(struct member_search){name, .others = others}, &(struct member){0});
}

static bool find_variant(const struct contents *contents, const char *name, size_t *index)
{
    for (*index = 0; contents && *index < contents->variant_count; ++*index) {
        if (g_strcmp0(contents->variants[*index].name, name) == 0)
            return true;
    }
    return false;
}

/* A smart pointer or an option has the members of what it holds, and those hide its own. */
static bool compile_holder(struct compiler *compiler, const char *name, struct operand *out)
{
    for (unsigned depth = 0; depth < MAX_UNWRAPPED; depth++) {
        const struct contents *contents = type_contents(out->type);
        bool is_owner = contents && contents->kind == CONTENTS_OWNER;
        size_t index;
        if (is_owner || out->type->kind == TYPE_POINTER || (out->type->kind == TYPE_ARRAY && !depth)) {
            if (is_owner && name[0] == '_' && has_member(out->type, name))
                break;
            if (!compile_load(compiler, out) || !compile_dereference(compiler, out))
                return false;
        } else if (contents && contents->is_option && !find_variant(contents, name, &index) &&
                   !(name[0] == '_' && has_member(out->type, name))) {
            compile_variant(compiler, out, 1);
        } else {
            break;
        }
    }
    return true;
}

/* "." and "->" mean the same, as Rust and Go have only the first. */
bool compile_member_of(struct compiler *compiler, const struct node *node, struct operand *out)
{
    size_t variant;
    if (!compile_holder(compiler, node->token.text, out))
        return false;
    if (find_variant(type_contents(out->type), node->token.text, &variant)) {
        compile_variant(compiler, out, variant);
        return true;
    }
    if (out->is_untyped)
        return compiler_fail(compiler, node,
                             "without debug information there are no members; write *(int *)(arg0 + 8)");
    if (out->type->kind != TYPE_STRUCT)
        return compiler_fail(compiler, node, "'%s' has no members that the debug information describes",
                             out->type->name);
    g_autoptr(GString) others = g_string_new("");
    const struct contents *contents = type_contents(out->type);
    for (size_t i = 0, count = 0; contents && i < contents->variant_count; i++)
        compiler_list_name(others, &count, contents->variants[i].name);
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
