/*
 * The program that copies, at a probe, the memory that reading the variables will ask for. An event has limited
 * room, so the variables' own bytes come first, then what they point to, and last what lies behind that.
 */
#include "expr/containers.h"
#include "expr/reading.h"
#include "symbols/go_types.h"

enum {
    WORD = sizeof(uint64_t),
    MAX_INNER_COPIES = 24, /* in all variables together; the rest are unavailable */
    MAX_FETCH_OPS = VM_MAX_OPS / 2,
    MAX_DEPTH = 6,
    /* Of what a Go interface points to, whose type is not known yet, this many pairs of words are taken for strings. */
    GUESSED_STRINGS = 2,
    GUESSED_BYTES = 64,
};

struct fetch {
    GArray *code;
    struct arena arena;
    bool is_second_pass;
    unsigned copies_left, values_left;
};

/* Where a walk of a variable has got to. */
struct part {
    const struct type *type;
    struct place place;
    enum reach reach;
    unsigned depth; /* 0 in the variable itself */
};

/* Each copy stands alone, so that one bad pointer costs only its own value. Near the length limit it is left out. */
static void end_copy(GArray *code, size_t try, enum vm_opcode opcode, size_t size)
{
    code_emit(code, opcode, size, 0);
    code_land(code, try);
    if (code->len > MAX_FETCH_OPS)
        g_array_set_size(code, try - 1);
}

/* The reader runs a piece's program again, so whatever that loads is copied too. No jump in it passes over a load. */
static void copy_piece(GArray *code, const struct piece *piece)
{
    if ((piece->kind != PIECE_MEMORY && !program_inputs(piece->program).reads_memory) || piece->offset >= SHOWN_BYTES ||
        !piece->size)
        return;
    size_t try = code_leap(code, OP_TRY);
    for (const struct vm_op *op = piece->program.ops; op && op < piece->program.ops + piece->program.length; op++) {
        if (op->code == OP_LOAD) {
            code_emit(code, OP_PICK, 0, 0);
            code_emit(code, OP_COPY, op->operand, 0);
        }
        g_array_append_vals(code, op, 1);
        if (op->code == OP_ARGUMENT)
            code_emit(code, OP_COPY_WORD, VM_KEPT_SLOTS + op->operand, 0);
    }
    end_copy(code, try, piece->kind == PIECE_MEMORY ? OP_COPY : OP_DROP, MIN(piece->size, SHOWN_BYTES - piece->offset));
}

/* `address` pushes one. With `length`, which pushes that, `size` is only the limit. */
static void copy_from(struct fetch *fetch, const struct part *part, const GArray *address, const GArray *length,
                      enum vm_opcode opcode, size_t size)
{
    GArray *code = fetch->code;
    if (fetch->is_second_pass != (part->depth > 0) || !size || (part->depth && !fetch->copies_left))
        return;
    fetch->copies_left -= part->depth > 0;
    size_t try = code_leap(code, OP_TRY);
    code_append(code, code_view(address));
    /* A null pointer is common, and reading through it would cost a page fault. */
    code_emit(code, OP_PICK, 0, 0);
    code_fail_unless(code);
    if (length)
        code_append(code, code_view(length));
    end_copy(code, try, opcode, size);
}

static void copy_part(struct fetch *fetch, struct part part);

static void copy_behind(struct fetch *fetch, const struct part *from, const GArray *address, const struct type *target,
                        enum reach reach)
{
    copy_from(fetch, from, address, NULL, OP_COPY, MIN(target->size, SHOWN_BYTES));
    const struct location *location = location_of_code(PIECE_MEMORY, address, target->size, &fetch->arena);
    copy_part(fetch, (struct part){target, {location, 0}, reach, from->depth + 1});
}

static void copy_pointer(struct fetch *fetch, const struct part *part, const struct type *pointer, bool is_owner,
                         const GArray *address)
{
    if (shows_string(pointer, part->reach))
        copy_from(fetch, part, address, NULL, OP_COPY_STRING, SHOWN_STRING + 1);
    else if (shows_target(pointer, is_owner, part->reach))
        copy_behind(fetch, part, address, type_target(pointer), reach_behind(pointer));
}

static void copy_extent(struct fetch *fetch, const struct part *part, const struct contents *contents)
{
    const struct type *element = type_target(contents->pointer);
    g_autoptr(GArray) address = code_new();
    g_autoptr(GArray) length = code_new();
    if (!container_emit_address(contents, part->place, address) || !container_emit_count(contents, part->place, length))
        return;
    if (element->size > 1)
        code_apply(length, OP_MULTIPLY, element->size);
    copy_from(fetch, part, address, length, OP_COPY_SOME, shown_extent_bytes(contents));
    size_t count =
        contents->kind == CONTENTS_SEQUENCE && element->size ? shown_extent_bytes(contents) / element->size : 0;
    for (size_t i = 0; i < count && fetch->is_second_pass && fetch->copies_left; i++) {
        struct vm_op index = {.code = OP_CONSTANT, .value = i};
        size_t before = fetch->code->len;
        const struct location *location =
            container_element(contents, part->place, (struct program){&index, 1}, &fetch->arena);
        copy_part(fetch, (struct part){element, {location, 0}, REACH_STRINGS, part->depth + 1});
        /* The others would add nothing either; and they must leave some copies to the other variables. */
        if (fetch->code->len == before || i + 1 == SHOWN_INNER_ELEMENTS)
            break;
    }
}

static void copy_interface(struct fetch *fetch, const struct part *part, const struct contents *contents)
{
    g_autoptr(GArray) table = code_new();
    g_autoptr(GArray) data = code_new();
    if (!location_emit_load(part->place.location, part->place.offset, WORD, table) ||
        !location_emit_load(part->place.location, part->place.offset + WORD, WORD, data))
        return;
    copy_from(fetch, part, table, NULL, OP_COPY, contents->has_methods ? GO_TABLE_TYPE_OFFSET + WORD : 0);
    const struct type *string = type_of_extent(CONTENTS_TEXT, &type_char, &fetch->arena);
    copy_from(fetch, part, data, NULL, OP_COPY, GUESSED_BYTES);
    const struct location *guessed = location_of_code(PIECE_MEMORY, data, GUESSED_BYTES, &fetch->arena);
    for (size_t i = 0; i < GUESSED_STRINGS; i++)
        copy_part(fetch, (struct part){string, {guessed, i * string->size}, REACH_STRINGS, part->depth + 1});
}

static void copy_foreign(struct fetch *fetch, const struct part *part, const struct foreign_values *foreign)
{
    if (fetch->is_second_pass)
        return;
    size_t try = code_leap(fetch->code, OP_TRY);
    location_emit_load(part->place.location, part->place.offset, WORD, fetch->code);
    foreign->emit_copies(foreign, fetch->code);
    end_copy(fetch->code, try, OP_DROP, 0);
}

static void copy_members(struct fetch *fetch, struct part whole, const struct member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        copy_part(fetch, (struct part){members[i].type,
                                       {whole.place.location, whole.place.offset + members[i].offset},
                                       whole.reach,
                                       whole.depth});
}

static void copy_contents(struct fetch *fetch, struct part part, const struct contents *contents)
{
    g_autoptr(GArray) address = code_new();
    if (contents_have_extent(contents))
        copy_extent(fetch, &part, contents);
    else if (contents->kind == CONTENTS_INTERFACE)
        copy_interface(fetch, &part, contents);
    else if (contents->kind == CONTENTS_FOREIGN)
        copy_foreign(fetch, &part, contents->foreign);
    else if (contents->kind == CONTENTS_WRAPPER)
        copy_members(fetch, part, &contents->wrapped, 1);
    else if (contents->kind == CONTENTS_OWNER && container_emit_address(contents, part.place, address))
        copy_pointer(fetch, &part, contents->pointer, true, address);
    for (size_t i = 0; i < contents->variant_count && fetch->values_left; i++) {
        struct part guarded = part;
        if (!contents->variants[i].field_count)
            continue;
        guarded.place.location = container_guard_variant(contents, part.place, i, &fetch->arena);
        copy_members(fetch, guarded, contents->variants[i].fields, contents->variants[i].field_count);
    }
}

static void copy_part(struct fetch *fetch, struct part part)
{
    const struct type *type = part.type;
    const struct location *location = part.place.location;
    if (!location || !fetch->values_left || part.reach == REACH_NOTHING || part.place.offset + WORD > SHOWN_BYTES ||
        part.depth > (fetch->is_second_pass ? MAX_DEPTH : 0) || location->pieces->program.length > MAX_FETCH_OPS / 8)
        return;
    fetch->values_left--;
    const struct contents *contents = type_shown_contents(type);
    g_autoptr(GArray) address = code_new();
    struct part inside = {type, part.place, reach_inside(type, part.reach), part.depth + !part.depth};
    if (contents) {
        copy_contents(fetch, part, contents);
    } else if (type->kind == TYPE_POINTER && location_emit_load(location, part.place.offset, WORD, address)) {
        copy_pointer(fetch, &part, type, false, address);
    } else if (type->kind == TYPE_STRUCT) {
        copy_members(fetch, inside, type->members, type->count);
    } else if (type->kind == TYPE_ARRAY && type->target->size >= WORD) {
        for (size_t i = 0; i < MIN(type->count, SHOWN_ELEMENTS); i++)
            copy_members(fetch, inside, &(struct member){.type = type->target, .offset = i * type->target->size}, 1);
    }
}

struct program values_compile_fetch(struct program keeps, struct variables variables, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    struct fetch fetch = {code, .copies_left = MAX_INNER_COPIES};
    for (size_t i = 0; i < variables.count; i++)
        for (size_t k = 0; variables.items[i].location && k < variables.items[i].location->count; k++)
            copy_piece(code, &variables.items[i].location->pieces[k]);
    for (int pass = 0; pass < 2; pass++, fetch.is_second_pass = true) {
        for (const struct variable *one = variables.items; one && one < variables.items + variables.count; one++) {
            fetch.values_left = SHOWN_VALUES;
            if (one->type)
                copy_part(&fetch, (struct part){one->type, {one->location, 0}, REACH_OBJECTS, 0});
        }
    }
    arena_deinit(&fetch.arena);
    g_array_prepend_vals(code, keeps.ops, keeps.length);
    return code_finish(code, arena);
}

struct program_inputs values_inputs(struct program keeps, struct variables variables)
{
    auto_arena arena = {0};
    struct program_inputs inputs = program_inputs(values_compile_fetch(keeps, variables, &arena));
    for (size_t i = 0; i < variables.count; i++)
        for (size_t k = 0; variables.items[i].location && k < variables.items[i].location->count; k++)
            inputs.registers |= program_inputs(variables.items[i].location->pieces[k].program).registers;
    return inputs;
}
