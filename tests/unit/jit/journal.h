/* A listener that writes down what a reader reports, one line each. */
#pragma once

#include "jit/reader.h"

struct journal {
    struct jit_listener listener;
    GString *text;
    struct jit_object *last_added;
};

struct journal *journal_create(void);
void journal_destroy(struct journal *journal);
DEFINE_AUTO(journal, journal_destroy)

/* Asserts what was reported since the last check. */
#define journal_expect(journal, lines)                 \
    do {                                               \
        cr_assert_str_eq((journal)->text->str, lines); \
        g_string_truncate((journal)->text, 0);         \
    } while (0)

/* A file in memory. */
int scratch_file(void);
void append(int fd, const void *bytes, size_t size);
