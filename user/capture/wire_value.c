#include "capture/wire_value.h"

#include <string.h>

_Static_assert((int)WIRE_VALUE_KIND_VARIANT == (int)VALUE_VARIANT, "the kinds have the same numbers");

const struct wire_value *values_to_wire(const struct value *values, size_t count, struct arena *arena)
{
    if (!values || !count)
        return NULL;
    struct wire_value *wire = arena_new(arena, struct wire_value, count);
    for (size_t i = 0; i < count; i++) {
        const struct value *value = &values[i];
        wire[i] = (struct wire_value){
            .kind = value->kind,
            .cut = value->cut,
            .name = value->name,
            .type_name = value->type_name,
            .bits = value->bits,
            .text = (const uint8_t *)value->text,
            .text_count = value->kind == VALUE_ENUM ? strlen(value->text) : value->length,
            .members = values_to_wire(value->members, value->member_count, arena),
            .members_count = value->member_count,
        };
    }
    return wire;
}

const struct value *values_from_wire(const struct wire_value *values, size_t count, struct arena *arena)
{
    if (!values || !count)
        return NULL;
    struct value *converted = arena_new(arena, struct value, count);
    for (size_t i = 0; i < count; i++) {
        const struct wire_value *wire = &values[i];
        converted[i] = (struct value){
            .kind = wire->kind <= VALUE_VARIANT ? wire->kind : VALUE_UNAVAILABLE,
            .cut = wire->cut,
            .name = wire->name,
            .type_name = wire->type_name,
            .bits = wire->bits,
            .text = wire->text_count ? arena_copy(arena, wire->text, wire->text_count) : "",
            .length = wire->text_count,
            .members = values_from_wire(wire->members, wire->members_count, arena),
            .member_count = wire->members_count,
        };
    }
    return converted;
}
