#include "managed/cpython_objects.h"

#include "bpf/python_walk.h"
#include "bpf/shared.h"
#include "symbols/location.h"

enum {
    WORD = sizeof(uint64_t),
    DICT_KEYS = 16, /* these count from the end of an object's header */
    TYPE_FLAGS = 152,
    TYPE_DICT = 248,
    TYPE_IS_MADE = 1 << 9,
    IS_FUNCTION = 1,
    KEYWORD_ONLY_COUNT = 8, /* from the count of arguments */
    MAX_ENTRIES = 1 << 16,
    MAX_WRAPPER_ENTRIES = 64,
    MAX_VISITS = 4096,
    SEARCHED_WORDS = 20,
    WORDS_BEFORE_OBJECT = 4, /* where it may have its attributes */
    MAX_DEPTH = 8,
    MAX_CONSTANTS = 1 << 16,
    MAX_PARAMETERS = 16,
    MAX_BYTECODE = 1 << 20,
    RESUMABLE = 0x20 | 0x80 | 0x200, /* a generator, a coroutine, or both in one */
    EXTENDED_ARG = 144,
};

#define TYPE_MAKES_TYPES (UINT64_C(1) << 31)

struct entry {
    uint64_t key, value;
};

static uint64_t field(const struct python_heap *heap, uint64_t object, int64_t offset)
{
    return memory_word(heap->memory, object + heap->layout.recipe.header_size + offset);
}

static uint64_t type_of_object(const struct python_heap *heap, uint64_t object)
{
    return field(heap, object, -WORD);
}

static bool is_type(const struct python_heap *heap, uint64_t object)
{
    uint64_t type = type_of_object(heap, object);
    return type == heap->type_type ||
           (type_of_object(heap, type) == heap->type_type && (field(heap, type, TYPE_FLAGS) & TYPE_MAKES_TYPES));
}

/* A new array of struct entry; an empty one for a dict with more than `most`. */
static GArray *entries_of(const struct python_heap *heap, uint64_t dict, size_t most)
{
    GArray *entries = g_array_new(false, false, sizeof(struct entry));
    uint64_t keys = field(heap, dict, DICT_KEYS), shape = memory_word(heap->memory, keys + WORD);
    bool is_old = heap->layout.recipe.minor_version < 11, has_hashes = is_old || !(uint8_t)(shape >> 16);
    uint64_t count = memory_word(heap->memory, keys + (is_old ? 4 : 3) * WORD);
    uint64_t index_bytes = is_old ? shape * (shape <= UINT8_MAX    ? 1
                                             : shape <= UINT16_MAX ? 2
                                                                   : 4)
                                  : UINT64_C(1) << (shape >> 8 & 31);
    uint64_t at = keys + (is_old ? 5 : 4) * WORD + index_bytes;
    for (size_t i = 0; i < count && count <= most; i++, at += sizeof(struct entry)) {
        struct entry entry;
        at += has_hashes ? WORD : 0;
        if (memory_read(heap->memory, at, &entry, sizeof entry) && entry.key && entry.value)
            g_array_append_val(entries, entry);
    }
    return entries;
}

static char *text_of(const struct python_heap *heap, uint64_t object)
{
    return type_of_object(heap, object) == heap->string_type ? python_read_string(&heap->layout, heap->memory, object)
                                                             : NULL;
}

static uint64_t look_up(const struct python_heap *heap, uint64_t dict, const char *name)
{
    g_autoptr(GArray) entries = entries_of(heap, dict, MAX_ENTRIES);
    for (size_t i = 0; i < entries->len; i++) {
        g_autofree char *key = text_of(heap, g_array_index(entries, struct entry, i).key);
        if (!g_strcmp0(key, name))
            return g_array_index(entries, struct entry, i).value;
    }
    return 0;
}

/* The last part of its name, which from 3.11 on has those of its classes before it. */
static bool is_code_named(const struct python_heap *heap, uint64_t object, const char *name)
{
    if (type_of_object(heap, object) != heap->layout.recipe.code_type)
        return false;
    g_autofree char *whole = text_of(heap, memory_word(heap->memory, object + heap->layout.recipe.code_name));
    const char *dot = whole ? strrchr(whole, '.') : NULL;
    return !g_strcmp0(dot ? dot + 1 : whole, name);
}

static void find_nested(const struct python_heap *heap, uint64_t code, char *const *parts, GArray *codes,
                        size_t *visits)
{
    parts += !g_strcmp0(*parts, "<locals>");
    if (!*parts) {
        g_array_append_val(codes, code);
        return;
    }
    uint64_t constants = memory_word(heap->memory, code + heap->layout.code_constants);
    for (size_t i = 0; i < field(heap, constants, 0) && ++*visits < MAX_CONSTANTS; i++) {
        uint64_t constant = memory_word(heap->memory, constants + heap->layout.tuple_items + i * WORD);
        if (is_code_named(heap, constant, *parts))
            find_nested(heap, constant, parts + 1, codes, visits);
    }
}

struct search {
    const struct python_heap *heap;
    GHashTable *seen;
    GArray *next; /* uint64_t */
};

static void visit_later(struct search *search, uint64_t word)
{
    if (word && word % WORD == 0 && g_hash_table_size(search->seen) < MAX_VISITS &&
        g_hash_table_add(search->seen, GSIZE_TO_POINTER(word)))
        g_array_append_val(search->next, word);
}

/* Whatever it may point to, but for the namespaces from which everything can be reached. */
static void visit_parts(struct search *search, uint64_t object)
{
    const struct python_heap *heap = search->heap;
    uint64_t type = type_of_object(heap, object);
    if (type == heap->dict_type) {
        g_autoptr(GArray) entries = entries_of(heap, object, MAX_WRAPPER_ENTRIES);
        if (entries->len && look_up(heap, object, "__spec__"))
            return;
        for (size_t i = 0; i < entries->len; i++)
            visit_later(search, g_array_index(entries, struct entry, i).value);
        visit_later(search, field(heap, object, DICT_KEYS + WORD));
        return;
    }
    if (type == heap->module_type || type == heap->string_type || type == heap->layout.recipe.code_type ||
        is_type(heap, object))
        return;
    bool is_object = is_type(heap, type);
    uint64_t size = is_object ? field(heap, type, 2 * WORD) + field(heap, type, 3 * WORD) * field(heap, object, 0)
                              : SEARCHED_WORDS * WORD;
    /* The class of an instance with attributes is made at run time, and these then lie around it. */
    bool has_attributes = is_object && (field(heap, type, TYPE_FLAGS) & TYPE_IS_MADE);
    for (int64_t i = has_attributes ? -WORDS_BEFORE_OBJECT : 0; i < SEARCHED_WORDS; i++) {
        uint64_t word = memory_word(heap->memory, object + i * WORD);
        if (i < 0 ? i < -2 : has_attributes || (uint64_t)i * WORD < size)
            visit_later(search, i < 0 ? (word + 1) & -(uint64_t)WORD : word);
    }
}

/* A decorator has replaced the function by something that leads to it. The nearest of that name are taken. */
static void find_wrapped(const struct python_heap *heap, uint64_t object, char *const *parts, GArray *codes)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) objects = g_array_new(false, false, sizeof(uint64_t));
    struct search search = {heap, seen, objects};
    size_t visits = 0;
    bool is_found = false;
    visit_later(&search, object);
    for (size_t depth = 0, next = 0; depth < MAX_DEPTH && !is_found; depth++) {
        for (size_t end = objects->len; next < end; next++) {
            uint64_t one = g_array_index(objects, uint64_t, next);
            if (!is_code_named(heap, one, *parts)) {
                visit_parts(&search, one);
                continue;
            }
            is_found = true;
            find_nested(heap, one, parts + 1, codes, &visits);
        }
    }
}

/* The script goes by the name of its file too. */
static bool is_module_named(const struct python_heap *heap, uint64_t globals, const char *name)
{
    g_autofree char *own = text_of(heap, look_up(heap, globals, "__name__"));
    if (g_strcmp0(own, "__main__") != 0 || g_str_equal(own, name))
        return !g_strcmp0(own, name);
    g_autofree char *path = text_of(heap, look_up(heap, globals, "__file__"));
    g_autofree char *file = g_path_get_basename(path ?: ""), *wanted = g_strconcat(name, ".py", NULL);
    return g_str_equal(file, wanted) || g_str_equal(file, name);
}

static uint64_t find_globals(const struct python_heap *heap, const char *name)
{
    const struct python_layout *layout = &heap->layout;
    uint64_t interpreter = memory_word(heap->memory, layout->recipe.runtime + layout->recipe.first_interpreter);
    /* The main one is the last. */
    for (size_t i = 0; i < MAX_VISITS && memory_word(heap->memory, interpreter + layout->recipe.next_interpreter); i++)
        interpreter = memory_word(heap->memory, interpreter + layout->recipe.next_interpreter);
    uint64_t modules = memory_word(heap->memory, interpreter + layout->interpreter_modules);
    uint64_t module = look_up(heap, modules, name);
    if (module)
        return field(heap, module, 0);
    uint64_t script = field(heap, look_up(heap, modules, "__main__"), 0);
    return is_module_named(heap, script, name) ? script : 0;
}

static bool find_in_globals(const struct python_heap *heap, uint64_t dict, char *const *parts, GArray *codes,
                            const char *name, GError **error)
{
    for (; *parts; parts++) {
        uint64_t object = look_up(heap, dict, *parts);
        if (!object)
            return fail(error, STATUS_NOT_FOUND, "'py:%s' is not defined: there is no '%s' at that place", name,
                        *parts);
        if (!is_type(heap, object)) {
            find_wrapped(heap, object, parts, codes);
            return codes->len || fail(error, STATUS_INVALID_ARGUMENT,
                                      "'py:%s' is no Python function that was defined under that name; for one "
                                      "written in C, probe that",
                                      name);
        }
        dict = field(heap, object, TYPE_DICT);
    }
    return fail(error, STATUS_INVALID_ARGUMENT, "'py:%s' is a class; name a method, such as __init__", name);
}

bool python_find_function(const struct python_heap *heap, const char *name, GArray *codes, GError **error)
{
    for (const char *dot = name + strlen(name); (dot = g_strrstr_len(name, dot - name, "."));) {
        g_autofree char *module = g_strndup(name, dot - name);
        g_auto(GStrv) parts = g_strsplit(dot + 1, ".", -1);
        uint64_t globals = find_globals(heap, module);
        if (globals)
            return find_in_globals(heap, globals, parts, codes, name, error);
    }
    return fail(error, STATUS_NOT_FOUND, "'py:%s' is not defined: its module has not been imported", name);
}

void python_find_in_script(const struct python_heap *heap, const char *name, uint64_t code, uint64_t globals,
                           GArray *codes)
{
    for (const char *dot = name; (dot = strchr(dot + 1, '.'));) {
        g_autofree char *module = g_strndup(name, dot - name);
        g_auto(GStrv) parts = g_strsplit(dot + 1, ".", -1);
        size_t visits = 0;
        if (*parts && is_module_named(heap, globals, module))
            find_nested(heap, code, parts, codes, &visits);
    }
    /* The body of a class runs once, and is no function. */
    for (size_t i = codes->len; i-- > 0;) {
        if (!(memory_word(heap->memory, g_array_index(codes, uint64_t, i) + heap->layout.code_flags) & IS_FUNCTION))
            g_array_remove_index(codes, i);
    }
}

/* Up to 3.10 a jump says where it goes, and not how far. */
static bool loops_to_start(const struct python_heap *heap, uint64_t bytes, uint64_t size)
{
    static const uint8_t jumps[] = {111, 112, 113, 114, 115, 121};
    uint8_t instruction[2], before = 0;
    for (uint64_t at = 0; at < MIN(size, MAX_BYTECODE) && memory_read(heap->memory, bytes + at, instruction, 2);
         at += 2) {
        if (!instruction[1] && before != EXTENDED_ARG && memchr(jumps, instruction[0], sizeof jumps))
            return true;
        before = instruction[0];
    }
    return false;
}

bool python_find_first_operand(const struct python_heap *heap, uint64_t code, uint64_t *address, GError **error)
{
    const struct python_recipe *recipe = &heap->layout.recipe;
    if (recipe->code_copies)
        return fail(error, STATUS_FAILED_PRECONDITION, "each thread of this free-threaded CPython runs a copy of it");
    *address = code + recipe->code_bytecode + 1;
    if (recipe->minor_version >= 11)
        return true;
    uint64_t bytecode = memory_word(heap->memory, code + recipe->code_bytecode);
    *address = bytecode + recipe->header_size + 2 * WORD + 1;
    if (memory_word(heap->memory, code + heap->layout.code_flags) & RESUMABLE)
        return fail(error, STATUS_FAILED_PRECONDITION, "before CPython 3.11, the call of a generator runs none of it");
    return !loops_to_start(heap, *address - 1, field(heap, bytecode, 0)) ||
           fail(error, STATUS_FAILED_PRECONDITION,
                "it loops back to its start, and before CPython 3.11 its turns cannot be told from its calls");
}

struct variables python_parameters(const struct python_heap *heap, uint64_t code, struct arena *arena)
{
    const struct python_layout *layout = &heap->layout;
    uint64_t names = memory_word(heap->memory, code + layout->code_local_names);
    size_t count = (size_t)(uint32_t)memory_word(heap->memory, code + layout->code_argument_count) +
                   (uint32_t)memory_word(heap->memory, code + layout->code_argument_count + KEYWORD_ONLY_COUNT);
    count = MIN(count, MAX_PARAMETERS);
    struct variable *items = arena_new(arena, struct variable, count);
    const struct type *type = python_object_type(heap, arena);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *name = text_of(heap, memory_word(heap->memory, names + layout->tuple_items + i * WORD));
        g_autoptr(GArray) pointer = code_new();
        code_emit(pointer, OP_ARGUMENT, PYTHON_FRAME, 0);
        code_offset(pointer, layout->frame_locals + i * WORD);
        code_emit(pointer, OP_LOAD, WORD, 0);
        code_apply(pointer, OP_AND, ~(uint64_t)PYTHON_TAG_BITS);
        items[i] = (struct variable){name ? arena_strdup(arena, name) : argument_name(i, arena), type,
                                     .location = location_of_code(PIECE_COMPUTED, pointer, WORD, arena)};
    }
    return (struct variables){items, count};
}
