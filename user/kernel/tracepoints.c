#include "kernel/tracepoints.h"

#include <bpf/btf.h>
#include <fnmatch.h>

#include "symbols/location.h"
#include "symbols/type.h"

#define TYPE_PREFIX "btf_trace_"

struct tracepoints {
    struct btf *btf;
    GHashTable *types; /* by BTF id */
    GQueue unfinished; /* the ids of pointers that lack their targets */
    struct arena arena;
};

struct tracepoints *tracepoints_open(GError **error)
{
    struct btf *btf = btf__load_vmlinux_btf();
    if (!btf) {
        error_set_errno(error, "cannot read the kernel's BTF");
        return NULL;
    }
    struct tracepoints *tracepoints = g_new(struct tracepoints, 1);
    *tracepoints = (struct tracepoints){btf, .types = g_hash_table_new(NULL, NULL)};
    return tracepoints;
}

void tracepoints_close(struct tracepoints *tracepoints)
{
    btf__free(tracepoints->btf);
    g_hash_table_unref(tracepoints->types);
    arena_deinit(&tracepoints->arena);
    g_free(tracepoints);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

GPtrArray *tracepoints_match(const struct tracepoints *tracepoints, const char *pattern)
{
    GPtrArray *names = g_ptr_array_new();
    for (uint32_t id = 1; id < btf__type_cnt(tracepoints->btf); id++) {
        const struct btf_type *type = btf__type_by_id(tracepoints->btf, id);
        const char *name = btf__name_by_offset(tracepoints->btf, type->name_off);
        if (btf_is_typedef(type) && g_str_has_prefix(name, TYPE_PREFIX) &&
            fnmatch(pattern, name + strlen(TYPE_PREFIX), 0) == 0)
            g_ptr_array_add(names, (char *)name + strlen(TYPE_PREFIX));
    }
    g_ptr_array_sort(names, by_name);
    return names;
}

static const struct type *type_with_id(struct tracepoints *tracepoints, uint32_t written);

static const char *name_at(const struct tracepoints *tracepoints, uint32_t offset)
{
    return offset ? btf__name_by_offset(tracepoints->btf, offset) : NULL;
}

static void read_members(struct tracepoints *tracepoints, const struct btf_type *raw, struct type *type)
{
    struct member *members = arena_new(&tracepoints->arena, struct member, btf_vlen(raw));
    for (size_t i = 0; i < btf_vlen(raw); i++) {
        uint32_t bits = btf_member_bit_offset(raw, i);
        members[i] = (struct member){name_at(tracepoints, btf_members(raw)[i].name_off),
                                     type_with_id(tracepoints, btf_members(raw)[i].type), bits / 8, bits % 8,
                                     .bit_size = btf_member_bitfield_size(raw, i)};
    }
    type->kind = TYPE_STRUCT;
    type->is_union = btf_is_union(raw);
    type->members = members;
    type->count = btf_vlen(raw);
}

static void read_enumerators(struct tracepoints *tracepoints, const struct btf_type *raw, struct type *type)
{
    struct enumerator *all = arena_new(&tracepoints->arena, struct enumerator, btf_vlen(raw));
    type->is_signed = btf_kflag(raw);
    for (size_t i = 0; i < btf_vlen(raw); i++)
        all[i] = (struct enumerator){name_at(tracepoints, btf_enum(raw)[i].name_off),
                                     word_extend(btf_enum(raw)[i].val, 32, type->is_signed)};
    type->kind = TYPE_ENUM;
    type->enumerators = all;
    type->count = btf_vlen(raw);
}

static const struct type *type_with_id(struct tracepoints *tracepoints, uint32_t written)
{
    int id = written ? btf__resolve_type(tracepoints->btf, written) : -1;
    if (id <= 0)
        return &type_void;
    struct type *type = g_hash_table_lookup(tracepoints->types, GINT_TO_POINTER(id));
    if (type)
        return type;
    const struct btf_type *raw = btf__type_by_id(tracepoints->btf, id);
    type = arena_new(&tracepoints->arena, struct type, 1);
    *type = (struct type){TYPE_OPAQUE, name_at(tracepoints, raw->name_off) ?: "",
                          MAX(btf__resolve_size(tracepoints->btf, id), 0), .alignment = 1};
    g_hash_table_insert(tracepoints->types, GINT_TO_POINTER(id), type);
    if (btf_is_int(raw) || btf_is_enum64(raw)) {
        type->kind = btf_is_int(raw) && btf_int_encoding(raw) & BTF_INT_BOOL ? TYPE_BOOL : TYPE_INTEGER;
        type->is_signed = btf_is_int(raw) ? btf_int_encoding(raw) & BTF_INT_SIGNED : btf_kflag(raw);
        type->is_char = g_str_equal(type->name, "char");
    } else if (btf_is_enum(raw)) {
        read_enumerators(tracepoints, raw, type);
    } else if (btf_is_composite(raw)) {
        read_members(tracepoints, raw, type);
    } else if (btf_is_array(raw) && btf__resolve_size(tracepoints->btf, btf_array(raw)->type) > 0) {
        *type = *type_array_of(type_with_id(tracepoints, btf_array(raw)->type), type->size, &tracepoints->arena);
    } else if (btf_is_ptr(raw)) {
        /* A struct of the kernel's can be a screen long, and its chains of pointers deeper than snag's stack. */
        type->kind = TYPE_POINTER;
        type->is_shown_as_address = true;
        g_queue_push_tail(&tracepoints->unfinished, GINT_TO_POINTER(id));
    }
    return type;
}

static void finish_pointers(struct tracepoints *tracepoints)
{
    for (void *id; (id = g_queue_pop_head(&tracepoints->unfinished));) {
        struct type *pointer = g_hash_table_lookup(tracepoints->types, id);
        pointer->target = type_with_id(tracepoints, btf__type_by_id(tracepoints->btf, GPOINTER_TO_INT(id))->type);
        g_autofree char *name = g_strconcat(pointer->target->name, " *", NULL);
        pointer->name = arena_strdup(&tracepoints->arena, name);
    }
}

/* The prototype of a typedef has no names for its parameters, but that of a function has. */
static const struct btf_type *find_prototype(const struct btf *btf, const char *name)
{
    static const char *const prefixes[] = {"__probestub_", "__traceiter_", TYPE_PREFIX};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        g_autofree char *whole = g_strconcat(prefixes[i], name, NULL);
        int id = btf__find_by_name_kind(btf, whole, i + 1 < G_N_ELEMENTS(prefixes) ? BTF_KIND_FUNC : BTF_KIND_TYPEDEF);
        const struct btf_type *type = id > 0 ? btf__type_by_id(btf, id) : NULL;
        while (type && !btf_is_func_proto(type))
            type = btf__type_by_id(btf, type->type);
        if (type)
            return type;
    }
    return NULL;
}

struct variables tracepoint_arguments(struct tracepoints *tracepoints, const char *name, struct arena *arena)
{
    const struct btf_type *prototype = find_prototype(tracepoints->btf, name);
    /* The first parameter is the tracer's own. */
    size_t count = prototype ? MIN(MAX(btf_vlen(prototype), 1) - 1, VM_ARGUMENT_SLOTS) : 0;
    struct variable *items = arena_new(arena, struct variable, count);
    for (size_t i = 0; i < count; i++) {
        const struct btf_param *parameter = &btf_params(prototype)[i + 1];
        items[i] =
            (struct variable){name_at(tracepoints, parameter->name_off) ?: argument_name(i, arena),
                              type_with_id(tracepoints, parameter->type), .location = location_of_argument(i, arena)};
    }
    finish_pointers(tracepoints);
    return (struct variables){items, count};
}
