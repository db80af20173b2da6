/*
 * What a type of a standard library holds, and where. A layout is recognised by its members in the DWARF, and by the
 * namespace that it is in. One unit knows each library.
 */
#pragma once

#include "base/memory.h"
#include "events/value.h"
#include "symbols/type.h"

enum contents_kind {
    CONTENTS_TEXT,
    CONTENTS_BYTES, /* shown in hexadecimal */
    CONTENTS_SEQUENCE,
    CONTENTS_OWNER,     /* a smart pointer */
    CONTENTS_WRAPPER,   /* one member is all of it */
    CONTENTS_VARIANTS,  /* a Rust enum with data, or an optional */
    CONTENTS_INTERFACE, /* Go's: a description of a type, and a word */
    CONTENTS_FOREIGN,   /* a pointer to an interpreter's object, whose type shows only as it runs */
};

/* Each emits code for an object that is on the machine's stack, which fails for one of another type. */
struct foreign_values {
    /* These replace the object. */
    void (*emit_integer)(const struct foreign_values *self, GArray *code);
    void (*emit_is_text)(const struct foreign_values *self, GArray *code);
    void (*emit_text_address)(const struct foreign_values *self, GArray *code);
    void (*emit_text_length)(const struct foreign_values *self, GArray *code);
    /* Leaves it there, and copies what `read` will ask for. */
    void (*emit_copies)(const struct foreign_values *self, GArray *code);
    void (*read)(const struct foreign_values *self, const struct memory *memory, uint64_t object, struct arena *arena,
                 struct value *out);
};

/* How the number of elements is known. */
enum count_rule {
    COUNT_STORED,
    COUNT_TO_END, /* a pointer behind the last is stored */
    COUNT_FIXED,
    COUNT_STORED_IF_LONG, /* libc++'s string: if the first bit is clear, that byte has twice the count, and they follow
                             it */
};

struct variant {
    const char *name; /* NULL if it stands for its only field, as an optional's value does */
    bool has_tag;     /* otherwise it is the one for all other tags */
    uint64_t tag;
    const struct member *fields; /* their offsets count from the start of the whole */
    size_t field_count;
};

struct contents {
    enum contents_kind kind;
    bool is_made_up; /* by an expression, so that it has no members to show instead */

    /* Text, bytes, a sequence and an owner. */
    uint64_t pointer_offset;
    const struct type *pointer; /* whose target is an element */
    uint64_t target_offset;     /* of an owner: from where it points to the value */
    enum count_rule count_rule;
    uint64_t count; /* the offset of what is stored, or the number itself */

    struct member wrapped;

    uint64_t tag_offset;
    size_t tag_size; /* 0 if there is only one variant */
    const struct variant *variants;
    size_t variant_count;
    const struct type *variant_names; /* an enum of their indexes; one without fields comes first in an option */
    bool is_option;

    const struct foreign_values *foreign;

    bool has_methods; /* of an interface: its first word then leads to the type by way of a table */
};

/* NULL for any other type. The answer lasts as long as the type. */
const struct contents *type_contents(const struct type *type);

/* The same for showing it. After contents_show_members(), which holds for the whole run, only the language's own. */
const struct contents *type_shown_contents(const struct type *type);
void contents_show_members(void);

/* A pointer and a count, in two words, that hold text, bytes or a sequence. */
const struct type *type_of_extent(enum contents_kind kind, const struct type *element, struct arena *arena);

static inline bool contents_have_extent(const struct contents *contents)
{
    return contents && contents->kind <= CONTENTS_SEQUENCE;
}
