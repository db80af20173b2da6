/* What the user asks of a probe's calls, beyond its condition: what to print, and what to add up by which key. */
#pragma once

#include "expr/expr.h"

/* It owns its expressions. */
struct question {
    GPtrArray *prints; /* struct expr; shown in place of the arguments */
    GPtrArray *keys;
    struct expr *amount;     /* to add up, or for a histogram; or NULL */
    struct expr *matches[2]; /* what pairs a span's start and its end; NULL for the thread */
    char *until;             /* says where spans end; or NULL */
};

void question_init(struct question *question);
void question_deinit(struct question *question);

/* Adds "[NAME=]EXPR[,...]" to one of its arrays. */
bool question_add_list(GPtrArray *list, const char *text, GError **error);

/* Whether it must wait for the end of a call; `has_end`: there is one, at which errno is then read. */
bool question_awaits_end(const struct question *question, bool has_end);

static inline bool question_has_groups(const struct question *question)
{
    return question && (question->keys->len || question->amount);
}

bool question_names_caller(const struct question *question);

/* As a plain --hist is. */
static inline bool question_is_only_duration(const struct question *question)
{
    return question && !question->keys->len && !question->matches[0] && question->amount &&
           expr_is_duration(question->amount);
}

/* How a word that BPF has computed is to be shown. */
struct key_part {
    const char *label;
    enum key_kind {
        KEY_WORD,
        KEY_TEXT,     /* its hash */
        KEY_MESSAGE,  /* the same for a Go error, or 0 if that is nil */
        KEY_FOREIGN,  /* that of a text, or else a number */
        KEY_NAME,     /* of a caller or a cgroup: see RECORD_NEW_NAME */
        KEY_CONSTANT, /* `text` */
    } kind;
    const struct type *type; /* of a word; NULL for a bare register */
    const char *text;
};

/* The programs for one site, and what they yield. */
struct answer {
    struct program tally, match;
    struct program keeps, exit_keeps; /* these compute what the locations of the printed values refer to */
    struct variables printed, printed_at_exit;
    const struct key_part *key;
    bool is_amount_signed;
    const char *unavailable; /* the label of a key that cannot be had here; or NULL */
};

/* In place of a printed variable's type, these say that it is to be shown by a name. */
extern const struct type type_caller, type_cgroup;

/* `keeping` is NULL unless the calls are tracked to their end. Fails as expr_compile() does. */
bool question_compile(const struct question *question, const struct expr_scope *scope, struct keeping *keeping,
                      struct arena *arena, struct answer *answer, GError **error);

/* The same for the end of a span, which has only a `match`. */
bool question_compile_match(const struct expr *match, const struct expr_scope *scope, struct arena *arena,
                            struct program *out, GError **error);
