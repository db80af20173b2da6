#include "attach/quick_tally.h"

/* Takes the next op off the program if it is of that kind. */
static const struct vm_op *take(struct program *rest, enum vm_opcode code)
{
    if (!rest->length || rest->ops->code != code)
        return NULL;
    rest->length--;
    return rest->ops++;
}

static bool take_register(struct program *rest, struct quick_part *part)
{
    const struct vm_op *op = take(rest, OP_REGISTER);
    if (!op || op->value)
        return false;
    *part = (struct quick_part){.number = op->operand, .is_used = true};
    for (unsigned bits = 64; (op = take(rest, OP_ZERO_EXTEND) ?: take(rest, OP_SIGN_EXTEND)); bits = op->operand) {
        if (op->operand > bits)
            return false;
        part->is_signed = op->code == OP_SIGN_EXTEND;
        part->unused_bits = 64 - op->operand;
    }
    return true;
}

static bool take_part(struct program *rest, struct site_entry *entry)
{
    struct quick_part part;
    if (!take(rest, OP_TRY) || !take_register(rest, &part))
        return false;
    const struct vm_op *room = take(rest, OP_CONSTANT), *text = room ? take(rest, OP_TEXT) : NULL;
    if (room &&
        (room->value != UINT64_MAX || !text || text->operand != TEXT_ENDS_AT_NUL || !take(rest, OP_INTERN_TEXT)))
        return false;
    part.is_text = room != NULL;
    const struct vm_op *keep = take(rest, OP_KEEP);
    if (keep && keep->operand == VALUE_SLOT)
        entry->quick_amount = part;
    else if (keep && keep->operand < QUICK_KEY_PARTS && (!keep->operand || entry->quick_key[keep->operand - 1].is_used))
        entry->quick_key[keep->operand] = part;
    else
        return false;
    return true;
}

bool quick_tally_describe(struct program tally, struct site_entry *entry)
{
    while (tally.length) {
        if (!take_part(&tally, entry))
            return false;
    }
    return true;
}
