#include <criterion/criterion.h>
#include <glib/gstdio.h>
#include <jansson.h>
#include <string.h>

#include "sample.fbs.h"

#define SCHEMA "tests/unit/schemas/sample.fbs"
#define PADDED_JSON "{\"tiny\": {\"a\": -9}, \"wide\": 1.5, \"row\": [1, 2, 3], \"flag\": true}"

static const struct sample_padded padded[] = {{{-9}, 1.5, {1, 2, 3}, 1}, {{-9}, 1.5, {1, 2, 3}, 1}};

static const struct sample_everything everything = {
    .colour = SAMPLE_COLOUR_DARK_GREEN,
    .count = 4000000000,
    .wide = 1ULL << 40,
    .ratio = 3,
    .text = "t\xc3\xa9",
    .padded = padded,
    .leaf = &(struct sample_leaf){""},
    .choice = {SAMPLE_CHOICE_LEAF, {&(struct sample_leaf){"chosen"}}},
    .other = {.kind = SAMPLE_CHOICE_EMPTY},
    .flags = (const bool[]){true, false, true},
    .flags_count = 3,
    .bytes = (const uint8_t[]){0, 255},
    .bytes_count = 2,
    .longs = (const int64_t[]){-1},
    .longs_count = 1,
    .texts = (const char *const[]){"a", "bcd"},
    .texts_count = 2,
    .structs = padded,
    .structs_count = 2,
    .leaves = (const struct sample_leaf[]){{"x"}, {"y"}},
    .leaves_count = 2,
};

static const char everything_json[] =
    "{\"flag\": false, \"tiny\": 0, \"colour\": \"DarkGreen\", \"count\": 4000000000, \"wide\": 1099511627776,"
    "\"ratio\": 3.0, \"real\": 0.0, \"text\": \"t\\u00e9\", \"padded\": " PADDED_JSON ", \"leaf\": {\"name\": \"\"},"
    "\"choice_type\": \"Leaf\", \"choice\": {\"name\": \"chosen\"}, \"other_type\": \"Empty\", \"other\": {},"
    "\"flags\": [true, false, true], \"bytes\": [0, 255], \"longs\": [-1], \"texts\": [\"a\", \"bcd\"],"
    "\"structs\": [" PADDED_JSON ", " PADDED_JSON "], \"leaves\": [{\"name\": \"x\"}, {\"name\": \"y\"}]}";

/* Has flatc turn JSON into a buffer, or a buffer into JSON. */
static GByteArray *convert(const void *bytes, size_t size, bool to_json)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *json = g_build_filename(folder, "x.json", NULL), *binary = g_build_filename(folder, "x.bin", NULL);
    g_autofree char *command =
        g_strdup_printf("flatc --size-prefixed --strict-json %s -o %s " SCHEMA " %s %s",
                        to_json ? "--json" : "--binary", folder, to_json ? "--" : "", to_json ? binary : json);
    char *result;
    int status;
    cr_assert(g_file_set_contents(to_json ? binary : json, bytes, size, NULL));
    cr_assert(g_spawn_command_line_sync(command, NULL, NULL, &status, NULL) && status == 0);
    cr_assert(g_file_get_contents(to_json ? json : binary, &result, &size, NULL));
    cr_assert(!g_remove(json) && !g_remove(binary) && !g_rmdir(folder));
    return g_byte_array_new_take((uint8_t *)result, size);
}

static GByteArray *pack(const struct flat_type *type, const void *object)
{
    GByteArray *buffer = g_byte_array_new();
    flat_pack(type, object, buffer);
    return buffer;
}

static void expect_json(const struct sample_everything *object, const char *expected)
{
    g_autoptr(GByteArray) buffer = pack(&sample_everything_type, object);
    g_autoptr(GByteArray) text = convert(buffer->data, buffer->len, true);
    json_auto_t *got = json_loadb((char *)text->data, text->len, 0, NULL);
    json_auto_t *wanted = json_loads(expected, 0, NULL);
    cr_assert(json_equal(got, wanted), "%.*s", (int)text->len, text->data);
}

static const struct sample_everything *unpack_json(const char *json, struct arena *arena)
{
    g_autoptr(GByteArray) buffer = convert(json, strlen(json), false);
    return flat_unpack(&sample_everything_type, buffer->data, buffer->len, arena, NULL);
}

static void expect_refusal(const struct flat_type *type, const GByteArray *buffer, const char *reason)
{
    auto_arena arena = {0};
    g_autoptr(GError) error = NULL;
    cr_assert_null(flat_unpack(type, buffer->data, buffer->len, &arena, &error));
    cr_assert(strstr(error->message, reason), "%s", error->message);
}

Test(flat, flatc_reads_what_is_packed)
{
    expect_json(&everything, everything_json);
}

Test(flat, what_flatc_writes_is_unpacked)
{
    auto_arena arena = {0};
    expect_json(unpack_json(everything_json, &arena), everything_json);
}

Test(flat, absent_fields_have_their_defaults_and_are_not_written)
{
    auto_arena arena = {0};
    const struct sample_everything *got = unpack_json("{}", &arena);
    cr_assert(got->flag && got->tiny == -3 && got->colour == SAMPLE_COLOUR_RED && got->wide == 7);
    cr_assert(got->ratio == 0.5 && got->real == -2.25 && !got->text && !got->choice.kind && !got->leaves_count);
    expect_json(got, "{}");
}

Test(flat, empty_vectors_are_unpacked)
{
    auto_arena arena = {0};
    const struct sample_everything *got =
        unpack_json("{\"bytes\": [1], \"longs\": [], \"texts\": [], \"structs\": [], \"leaves\": []}", &arena);
    expect_json(got, "{\"bytes\": [1]}");
}

Test(flat, alignment_counts_from_the_start_of_each_buffer)
{
    g_autoptr(GByteArray) alone = pack(&sample_everything_type, &everything);
    g_autoptr(GByteArray) behind = g_byte_array_append(g_byte_array_new(), (const uint8_t *)"odd", 3);
    flat_pack(&sample_everything_type, &everything, behind);
    cr_assert(behind->len == alone->len + 3 && alone->len % sizeof(double) == 0);
    cr_assert_arr_eq(behind->data + 3, alone->data, alone->len);
}

Test(flat, no_cut_or_changed_byte_leads_outside_the_buffer)
{
    g_autoptr(GByteArray) buffer = pack(&sample_everything_type, &everything);
    for (size_t size = FLAT_PREFIX_SIZE; size < buffer->len; size++) {
        auto_arena arena = {0};
        g_autofree uint32_t *cut = g_memdup2(buffer->data, size);
        *cut = size - FLAT_PREFIX_SIZE;
        cr_assert(!flat_unpack(&sample_everything_type, cut, size, &arena, NULL) ||
                  size > buffer->len - sizeof(double));
    }
    for (size_t bit = 0; bit < buffer->len * 8; bit++) {
        auto_arena arena = {0};
        g_autofree uint8_t *changed = g_memdup2(buffer->data, buffer->len);
        changed[bit / 8] ^= 1 << bit % 8;
        const void *object = flat_unpack(&sample_everything_type, changed, buffer->len, &arena, NULL);
        if (object)
            g_byte_array_unref(pack(&sample_everything_type, object));
    }
}

Test(flat, refusals_name_their_reason)
{
    g_autoptr(GByteArray) nameless = pack(&sample_leaf_type, &(struct sample_leaf){0});
    expect_refusal(&sample_leaf_type, nameless, "at name: it is required");
    expect_refusal(&sample_everything_type, nameless, "identifier");

    g_autoptr(GByteArray) named = pack(&sample_leaf_type, &(struct sample_leaf){"abc"});
    *(char *)memmem(named->data, named->len, "bc", 2) = 0;
    expect_refusal(&sample_leaf_type, named, "NUL");
    named->data[0]++;
    expect_refusal(&sample_leaf_type, named, "size");
}

Test(flat, a_union_of_a_newer_schema_keeps_its_kind)
{
    struct flat_field member = {.kind = FLAT_TABLE, .id = 9, .type = &sample_empty_type};
    struct flat_type newer_choice = {.fields = &member, .field_count = 1}, newer = sample_everything_type;
    g_autofree struct flat_field *fields = g_memdup2(newer.fields, newer.field_count * sizeof(*fields));
    for (size_t i = 0; i < newer.field_count; i++)
        fields[i].type = fields[i].kind == FLAT_UNION ? &newer_choice : fields[i].type;
    newer.fields = fields;
    g_autoptr(GByteArray) buffer = pack(&newer, &(struct sample_everything){.choice.kind = 9});
    auto_arena arena = {0};
    const struct sample_everything *got = flat_unpack(&sample_everything_type, buffer->data, buffer->len, &arena, NULL);
    cr_assert(got->choice.kind == 9 && !got->choice.member);
}

/* A level's branches, one or two, are one and the same table. */
static GByteArray *shared_tree(unsigned depth, uint32_t width)
{
    enum {
        VTABLE_AT = 8
    };
    g_autoptr(GArray) words = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_array_append_vals(words, (uint32_t[]){0, 12, 6 | 8 << 16, 4}, 4);
    for (unsigned level = 1; level <= depth; level++)
        g_array_append_vals(words, (uint32_t[]){words->len * 4 - VTABLE_AT, 4, level < depth ? width : 0, 8, 4}, 5);
    g_array_index(words, uint32_t, 0) = words->len * 4 - FLAT_PREFIX_SIZE;
    return g_byte_array_append(g_byte_array_new(), (uint8_t *)words->data, words->len * 4);
}

Test(flat, depth_and_work_are_bounded)
{
    auto_arena arena = {0};
    g_autoptr(GByteArray) deepest = shared_tree(FLAT_MAX_DEPTH, 1);
    g_autoptr(GByteArray) too_deep = shared_tree(FLAT_MAX_DEPTH + 1, 1);
    g_autoptr(GByteArray) small = shared_tree(5, 2);
    g_autoptr(GByteArray) bomb = shared_tree(60, 2);
    cr_assert(flat_unpack(&sample_tree_type, deepest->data, deepest->len, &arena, NULL));
    cr_assert(flat_unpack(&sample_tree_type, small->data, small->len, &arena, NULL));
    expect_refusal(&sample_tree_type, too_deep, "too deeply");
    expect_refusal(&sample_tree_type, bomb, "expand");
}
