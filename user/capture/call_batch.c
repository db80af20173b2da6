#include "capture/call_batch.h"

enum {
    MAX_ROWS = 4096,
    MAX_FORMS = 256, /* which also bounds the search, if a target makes their hashes equal */
    MAX_BYTES = 1 << 20,
};

struct call_batch {
    struct capture_call forms[MAX_FORMS];
    GHashTable *known;  /* the set of those in use */
    struct arena arena; /* for their values */
    size_t form_bytes;
    struct capture_call_row rows[MAX_ROWS];
    size_t row_count;
    GArray *numbers;
    GByteArray *text;
};

static guint hash_values(guint hash, const struct wire_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = hash_values(hash * 31 + values[i].kind, values[i].members, values[i].members_count);
    return hash * 31 + count;
}

static guint hash_form(const void *pointer)
{
    const struct capture_call *call = pointer;
    guint hash = hash_values(call->function * 2 + call->is_return, call->arguments, call->arguments_count);
    return hash_values(hash, call->result, call->result != NULL);
}

static bool values_alike(const struct wire_value *a, size_t count, const struct wire_value *b, size_t other_count)
{
    if (count != other_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (a[i].kind != b[i].kind || a[i].cut != b[i].cut || !a[i].text_count != !b[i].text_count ||
            g_strcmp0(a[i].name, b[i].name) != 0 || g_strcmp0(a[i].type_name, b[i].type_name) != 0 ||
            !values_alike(a[i].members, a[i].members_count, b[i].members, b[i].members_count))
            return false;
    }
    return true;
}

static gboolean forms_equal(const void *first, const void *second)
{
    const struct capture_call *a = first, *b = second;
    return a->function == b->function && a->module == b->module && a->is_return == b->is_return && a->how == b->how &&
           a->is_inlined == b->is_inlined && !a->call_id == !b->call_id && !a->duration_ns == !b->duration_ns &&
           values_alike(a->arguments, a->arguments_count, b->arguments, b->arguments_count) &&
           values_alike(a->result, a->result != NULL, b->result, b->result != NULL) &&
           values_alike(a->further_results, a->further_results_count, b->further_results, b->further_results_count);
}

struct call_batch *call_batch_create(void)
{
    struct call_batch *batch = g_new0(struct call_batch, 1);
    batch->known = g_hash_table_new(hash_form, forms_equal);
    batch->numbers = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    batch->text = g_byte_array_new();
    return batch;
}

void call_batch_destroy(struct call_batch *batch)
{
    g_hash_table_unref(batch->known);
    arena_deinit(&batch->arena);
    g_array_unref(batch->numbers);
    g_byte_array_unref(batch->text);
    g_free(batch);
}

static const struct wire_value *keep_values(struct call_batch *batch, const struct wire_value *values, size_t count)
{
    struct wire_value *kept = count ? arena_copy(&batch->arena, values, count * sizeof *values) : NULL;
    for (size_t i = 0; i < count; i++) {
        struct wire_value *value = &kept[i];
        value->name = arena_strdup(&batch->arena, value->name);
        value->type_name = arena_strdup(&batch->arena, value->type_name);
        value->text = value->text_count ? arena_copy(&batch->arena, value->text, value->text_count) : NULL;
        value->members = keep_values(batch, value->members, value->members_count);
        batch->form_bytes += sizeof *value + strlen(value->name ?: "") + strlen(value->type_name ?: "");
    }
    return kept;
}

static uint32_t form_of(struct call_batch *batch, const struct capture_call *call)
{
    struct capture_call *form = g_hash_table_lookup(batch->known, call);
    if (!form) {
        form = &batch->forms[g_hash_table_size(batch->known)];
        *form = *call;
        form->arguments = keep_values(batch, call->arguments, call->arguments_count);
        form->result = keep_values(batch, call->result, call->result != NULL);
        form->further_results = keep_values(batch, call->further_results, call->further_results_count);
        g_hash_table_add(batch->known, form);
    }
    return form - batch->forms;
}

static void add_number(struct call_batch *batch, uint64_t number)
{
    g_array_append_val(batch->numbers, number);
}

static void add_values(struct call_batch *batch, const struct wire_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        add_number(batch, values[i].bits);
        if (values[i].text_count) {
            add_number(batch, values[i].text_count);
            g_byte_array_append(batch->text, values[i].text, values[i].text_count);
        }
        add_values(batch, values[i].members, values[i].members_count);
    }
}

void call_batch_add(struct call_batch *batch, uint32_t delay_ns, const struct capture_call *call)
{
    batch->rows[batch->row_count++] =
        (struct capture_call_row){delay_ns, call->thread, call->stack, call->depth, form_of(batch, call)};
    if (call->call_id)
        add_number(batch, call->call_id);
    if (call->duration_ns)
        add_number(batch, call->duration_ns);
    add_values(batch, call->arguments, call->arguments_count);
    add_values(batch, call->result, call->result != NULL);
    add_values(batch, call->further_results, call->further_results_count);
}

bool call_batch_is_full(const struct call_batch *batch)
{
    return batch->row_count == MAX_ROWS || g_hash_table_size(batch->known) == MAX_FORMS ||
           batch->form_bytes + batch->numbers->len * sizeof(uint64_t) + batch->text->len >= MAX_BYTES;
}

struct capture_calls call_batch_contents(const struct call_batch *batch)
{
    return (struct capture_calls){
        .forms = batch->forms,
        .forms_count = g_hash_table_size(batch->known),
        .rows = batch->rows,
        .rows_count = batch->row_count,
        .numbers = (const void *)batch->numbers->data,
        .numbers_count = batch->numbers->len,
        .text = batch->text->data,
        .text_count = batch->text->len,
    };
}

void call_batch_clear(struct call_batch *batch)
{
    g_hash_table_remove_all(batch->known);
    arena_reset(&batch->arena);
    batch->form_bytes = batch->row_count = 0;
    g_array_set_size(batch->numbers, 0);
    g_byte_array_set_size(batch->text, 0);
}

static bool take_number(struct capture_calls *rest, uint64_t *number)
{
    if (!rest->numbers_count)
        return false;
    rest->numbers_count--;
    *number = *rest->numbers++;
    return true;
}

static bool take_text(struct capture_calls *rest, struct wire_value *value)
{
    uint64_t length;
    if (!take_number(rest, &length) || !length || length > rest->text_count)
        return false;
    value->text = rest->text;
    value->text_count = length;
    rest->text += length;
    rest->text_count -= length;
    return true;
}

/* Replaces a form's values by a copy that has a row's numbers and text. */
static bool take_values(struct capture_calls *rest, const struct wire_value **values, size_t count, struct arena *arena)
{
    struct wire_value *copy = count ? arena_copy(arena, *values, count * sizeof *copy) : NULL;
    *values = copy;
    for (size_t i = 0; i < count; i++) {
        if (!take_number(rest, &copy[i].bits) || (copy[i].text_count && !take_text(rest, &copy[i])) ||
            !take_values(rest, &copy[i].members, copy[i].members_count, arena))
            return false;
    }
    return true;
}

bool call_batch_take(struct capture_calls *rest, struct capture_call *call, struct arena *arena, GError **error)
{
    const struct capture_call_row *row = rest->rows++;
    rest->rows_count--;
    if (row->form >= rest->forms_count)
        return fail(error, STATUS_DATA_LOSS, "a call has a form that its batch lacks");
    *call = rest->forms[row->form];
    call->thread = row->thread;
    call->stack = row->stack;
    call->depth = row->depth;
    if ((call->call_id && !take_number(rest, &call->call_id)) ||
        (call->duration_ns && !take_number(rest, &call->duration_ns)) ||
        !take_values(rest, &call->arguments, call->arguments_count, arena) ||
        !take_values(rest, &call->result, call->result != NULL, arena) ||
        !take_values(rest, &call->further_results, call->further_results_count, arena))
        return fail(error, STATUS_DATA_LOSS, "a batch of calls has too few numbers, or too little text");
    return true;
}
