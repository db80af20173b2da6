/* The parts of an expression that look into a standard type. */
#include "expr/compiler.h"

struct place compile_place(struct compiler *compiler, struct operand *operand)
{
    if (operand->form == OPERAND_ADDRESS) {
        g_autoptr(GArray) address = code_new();
        code_append(address, compiler_cut(compiler, operand->code_start));
        /* An array of open length has no size, and a bit field can reach one byte past that of its type. */
        operand->location = location_of_code(PIECE_MEMORY, address, operand->type->size + 1, compiler->arena);
        operand->offset = 0;
        operand->form = OPERAND_LOCATED;
    }
    return (struct place){operand->location, operand->offset};
}

void compile_become(struct operand *operand, const struct type *type, const struct location *location, uint64_t offset)
{
    *operand =
        (struct operand){OPERAND_LOCATED, operand->node, type, location, offset, .code_start = operand->code_start};
}

void compile_variant(struct compiler *compiler, struct operand *operand, size_t index)
{
    const struct contents *contents = type_contents(operand->type);
    const struct variant *variant = &contents->variants[index];
    struct place place = compile_place(compiler, operand);
    const struct location *guarded = container_guard_variant(contents, place, index, compiler->arena);
    if (variant->field_count == 1) {
        compile_become(operand, variant->fields->type, guarded, place.offset + variant->fields->offset);
        return;
    }
    struct type fields = {TYPE_STRUCT,
                          variant->name ?: "",
                          operand->type->size,
                          operand->type->alignment,
                          .count = variant->field_count,
                          .members = variant->fields};
    compile_become(operand, arena_copy(compiler->arena, &fields, sizeof fields), guarded, place.offset);
}

bool compile_standard_load(struct compiler *compiler, struct operand *operand)
{
    const struct contents *contents = type_contents(operand->type);
    if (contents_have_extent(contents))
        return compiler_fail(compiler, operand->node, "'%s' is no integer; use %san element, or len()",
                             operand->type->name, contents->kind == CONTENTS_TEXT ? "== \"text\", ~ \"glob\", " : "");
    struct place place = compile_place(compiler, operand);
    if (contents->kind == CONTENTS_WRAPPER) {
        compile_become(operand, contents->wrapped.type, place.location, place.offset + contents->wrapped.offset);
        return compile_load(compiler, operand);
    }
    bool is_emitted;
    if (contents->kind == CONTENTS_OWNER) {
        is_emitted = container_emit_address(contents, place, compiler->code);
        operand->type = contents->pointer;
    } else if (contents->kind == CONTENTS_FOREIGN) {
        is_emitted = location_emit_load(place.location, place.offset, sizeof(uint64_t), compiler->code);
        contents->foreign->emit_integer(contents->foreign, compiler->code);
        operand->type = type_integer(sizeof(long), true);
    } else if (contents->kind == CONTENTS_VARIANTS) {
        is_emitted = container_emit_variant(contents, place, compiler->code);
        operand->type = contents->variant_names;
    } else {
        /* One word for both of an interface's: 0 if it is nil, and the same for two that hold one pointer. */
        is_emitted = location_emit_load(place.location, place.offset, sizeof(uint64_t), compiler->code);
        code_apply(compiler->code, OP_MULTIPLY, UINT64_C(0x9e3779b97f4a7c15));
        is_emitted = is_emitted && location_emit_load(place.location, place.offset + sizeof(uint64_t), sizeof(uint64_t),
                                                      compiler->code);
        code_op(compiler->code, OP_ADD);
        operand->type = type_pointer_to(&type_void, compiler->arena);
    }
    if (!is_emitted)
        compiler_lack(compiler, operand, NULL);
    operand->form = OPERAND_VALUE;
    return true;
}

static bool stands_for_target(const struct type *type, enum unwrapping how)
{
    const struct contents *contents = type_contents(type);
    const struct type *pointer = contents && contents->kind == CONTENTS_OWNER ? contents->pointer : type;
    if (pointer->kind != TYPE_POINTER)
        return false;
    bool leads_to_array = type->leads_to_value && type_target(pointer)->kind == TYPE_ARRAY;
    return (type_contents(type_target(pointer)) || leads_to_array) &&
           (contents || type->leads_to_value || how == UNWRAP_ALL);
}

bool compile_unwrap(struct compiler *compiler, struct operand *operand, enum unwrapping how)
{
    for (unsigned depth = 0; depth < MAX_UNWRAPPED && operand->form <= OPERAND_LOCATED; depth++) {
        const struct contents *contents = type_contents(operand->type);
        if (stands_for_target(operand->type, how)) {
            if (!compile_load(compiler, operand) || !compile_dereference(compiler, operand))
                return false;
        } else if (contents && contents->kind == CONTENTS_WRAPPER) {
            struct place place = compile_place(compiler, operand);
            compile_become(operand, contents->wrapped.type, place.location, place.offset + contents->wrapped.offset);
        } else if (contents && contents->is_option && how != UNWRAP_POINTERS &&
                   (how == UNWRAP_ALL || !contents->variants[1].name)) {
            compile_variant(compiler, operand, 1);
        } else {
            break;
        }
    }
    return true;
}

bool compile_element(struct compiler *compiler, const struct node *subscript, struct operand *operand)
{
    const struct contents *contents = type_contents(operand->type);
    struct place place = compile_place(compiler, operand);
    struct operand index;
    if (!compile_value(compiler, subscript, &index))
        return false;
    if (index.type->kind == TYPE_POINTER)
        return compiler_fail(compiler, subscript, "an index must be an integer");
    struct program position = compiler_cut(compiler, index.code_start);
    compile_become(operand, type_target(contents->pointer),
                   container_element(contents, place, position, compiler->arena), 0);
    return true;
}
