/* The code cache: its heaps, the blob at an address, and the interpreter's parts. */
#include <string.h>

#include "arch/hotspot_frames.h"
#include "bpf/trail.h"
#include "managed/hotspot_vm.h"

enum {
    KEPT_BLOBS = 1 << 13,
    KEPT_PLACES = 1 << 16,
    FREE_SEGMENT = 0xff,
    MAX_HOPS = 1 << 12,
    LARGEST_HEADER = 512,
    LARGEST_INTERPRETER = 1 << 20,
    LARGEST_FRAME_WORDS = 1 << 17,
    WORD = sizeof(uint64_t),
};

struct method_entry {
    uint64_t start, end, frame_push;
};

struct hotspot *hotspot_open(const struct memory *memory, hotspot_symbol_finder *find, void *user, uint64_t salt,
                             GError **error)
{
    struct hotspot_layout layout;
    return hotspot_layout_read(&layout, memory, find, user, error) ? hotspot_create(memory, &layout, salt) : NULL;
}

struct hotspot *hotspot_create(const struct memory *memory, const struct hotspot_layout *layout, uint64_t salt)
{
    struct hotspot *vm = g_new(struct hotspot, 1);
    *vm = (struct hotspot){memory,
                           *layout,
                           salt,
                           .blob_starts = memo_create(KEPT_PLACES, NULL),
                           .blobs = memo_create(KEPT_BLOBS, g_free),
                           .methods = memo_create(2 * KEPT_BLOBS, java_method_destroy),
                           .returns = memo_create(KEPT_PLACES, NULL)};
    return vm;
}

void hotspot_close(struct hotspot *vm)
{
    memo_destroy(vm->blob_starts);
    memo_destroy(vm->blobs);
    memo_destroy(vm->methods);
    memo_destroy(vm->returns);
    g_clear_pointer(&vm->method_entries, g_array_unref);
    arena_deinit(&vm->described);
    g_free(vm);
}

void hotspot_note_time(struct hotspot *vm, uint64_t now_ns)
{
    vm->now_ns = now_ns;
}

/* The heaps are all there once the interpreter is. */
static void read_heaps(struct hotspot *vm)
{
    const struct field_place *fields = vm->layout.fields;
    uint64_t list = hotspot_get(vm, CACHE_HEAPS, 0);
    if (!hotspot_get(vm, INTERPRETER_CODE, 0))
        return;
    vm->heap_count = list ? MIN(hotspot_get(vm, ARRAY_LENGTH, list), HOTSPOT_MAX_HEAPS) : 1;
    for (size_t i = 0; i < vm->heap_count; i++) {
        uint64_t heap = list ? memory_word(vm->memory, hotspot_get(vm, ARRAY_DATA, list) + i * WORD)
                             : hotspot_get(vm, CACHE_HEAP, 0);
        uint64_t space = heap + fields[HEAP_MEMORY].offset;
        vm->heaps[i] = (struct code_heap){hotspot_get(vm, SPACE_START, space), hotspot_get(vm, SPACE_END, space),
                                          hotspot_get(vm, SPACE_START, heap + fields[HEAP_SEGMENT_MAP].offset),
                                          hotspot_get(vm, HEAP_SEGMENT_BITS, heap) % 32};
    }
}

static const struct code_heap *heap_at(struct hotspot *vm, uint64_t address)
{
    if (!vm->heap_count)
        read_heaps(vm);
    for (const struct code_heap *heap = vm->heaps; heap < vm->heaps + vm->heap_count; heap++) {
        if (address >= heap->start && address < heap->end)
            return heap;
    }
    return NULL;
}

bool hotspot_find_heap(struct hotspot *vm, uint64_t address, uint64_t *start, uint64_t *end)
{
    const struct code_heap *heap = heap_at(vm, address);
    *start = heap ? heap->start : 0;
    *end = heap ? heap->end : 0;
    return heap;
}

/* The map has for each segment how far back its block's start is, or a segment nearer to that. */
static uint64_t find_blob_start(const struct hotspot *vm, const struct code_heap *heap, uint64_t address)
{
    uint64_t segment = (address - heap->start) >> heap->segment_bits;
    for (int hops = 0; hops < MAX_HOPS; hops++) {
        uint8_t back = FREE_SEGMENT;
        memory_read(vm->memory, heap->segment_map + segment, &back, 1);
        if (back == FREE_SEGMENT || back > segment)
            break;
        if (!back)
            return heap->start + (segment << heap->segment_bits) + vm->layout.heap_block_size;
        segment -= back;
    }
    return 0;
}

struct header {
    const struct hotspot *vm;
    const struct memory *memory;
    uint64_t start;
};

static uint64_t field_of(const struct header *header, enum hotspot_field field)
{
    return hotspot_read(&header->vm->layout, header->memory, field, header->start);
}

/* Versions keep either an address, or an offset from some base. */
static uint64_t address_in(const struct header *header, enum hotspot_field field, uint64_t base)
{
    return field_of(header, field) + (header->vm->layout.fields[field].size == WORD ? 0 : base);
}

static void take_compiled(const struct header *header, struct blob *blob)
{
    const struct hotspot *vm = header->vm;
    bool has_data_apart = hotspot_has(vm, COMPILED_IMMUTABLE_DATA);
    uint64_t data = has_data_apart ? field_of(header, COMPILED_IMMUTABLE_DATA) : blob->start;
    blob->method = field_of(header, COMPILED_METHOD);
    blob->original_pc_offset = field_of(header, COMPILED_ORIGINAL_PC);
    blob->deopt_handlers[0] = address_in(header, COMPILED_DEOPT, blob->start);
    blob->deopt_handlers[1] = address_in(header, COMPILED_HANDLE_DEOPT, blob->start);
    blob->places = address_in(header, COMPILED_PLACES, data);
    blob->scopes = address_in(header, COMPILED_SCOPES, data);
    blob->places_end = has_data_apart ? blob->scopes : address_in(header, COMPILED_DEPENDENCIES, data);
    if (hotspot_has(vm, BLOB_MUTABLE_DATA))
        blob->metadata = field_of(header, BLOB_MUTABLE_DATA) + field_of(header, BLOB_RELOCATION_SIZE);
    else
        blob->metadata = address_in(header, COMPILED_METADATA,
                                    blob->start + (has_data_apart ? field_of(header, BLOB_DATA_OFFSET) : 0));
}

static enum blob_kind kind_of(const char *name)
{
    if (g_str_equal(name, "nmethod") || g_str_equal(name, "native nmethod"))
        return BLOB_COMPILED;
    if (g_str_equal(name, "Interpreter"))
        return BLOB_INTERPRETER;
    return g_str_has_prefix(name, "SafepointBlob") ? BLOB_SAFEPOINT : *name ? BLOB_STUB : BLOB_NONE;
}

/* Reads it anew if another has taken its place. What was known stands once the process has gone. */
static void refresh(const struct hotspot *vm, struct blob *blob)
{
    uint8_t bytes[LARGEST_HEADER];
    struct memory_piece piece = {blob->start, vm->memory->read(vm->memory, blob->start, bytes, sizeof bytes), bytes};
    struct memory_snapshot copy = memory_snapshot_of(&piece, 1);
    struct header header = {vm, &copy.memory, blob->start};
    uint64_t name = field_of(&header, BLOB_NAME), size = field_of(&header, BLOB_SIZE);
    uint64_t identity = trail_mix(trail_mix(trail_mix(vm->salt, blob->start), name), size);
    blob->checked_ns = vm->now_ns;
    if (!piece.size ||
        blob->identity == (trail_mix(identity, blob->kind == BLOB_COMPILED ? field_of(&header, COMPILED_ID) : 0) | 1))
        return;
    *blob = (struct blob){.start = blob->start, .end = blob->start + size, .checked_ns = vm->now_ns};
    hotspot_read_text(vm->memory, name, blob->name, sizeof blob->name);
    blob->kind = kind_of(blob->name);
    blob->identity = trail_mix(identity, blob->kind == BLOB_COMPILED ? field_of(&header, COMPILED_ID) : 0) | 1;
    blob->code =
        address_in(&header, hotspot_has(vm, BLOB_CODE_BEGIN) ? BLOB_CODE_BEGIN : BLOB_CODE_OFFSET, blob->start);
    blob->frame_size = CLAMP((int64_t)field_of(&header, BLOB_FRAME_SIZE), 0, LARGEST_FRAME_WORDS) * WORD;
    blob->frame_complete = (int64_t)field_of(&header, BLOB_FRAME_COMPLETE);
    if (blob->kind == BLOB_COMPILED)
        take_compiled(&header, blob);
}

static struct blob blob_from(struct hotspot *vm, uint64_t start, uint64_t address)
{
    struct blob *blob = start ? memo_get(vm->blobs, start) : NULL;
    if (start && !blob) {
        memo_put(vm->blobs, start, blob = g_new0(struct blob, 1));
        blob->start = start;
    }
    if (blob && (blob->checked_ns != vm->now_ns || !blob->identity))
        refresh(vm, blob);
    return blob && address >= blob->code && address < blob->end ? *blob : (struct blob){.kind = BLOB_NONE};
}

struct blob hotspot_blob_at(struct hotspot *vm, uint64_t address)
{
    const struct code_heap *heap = heap_at(vm, address);
    if (!heap)
        return (struct blob){.kind = BLOB_NONE};
    uint64_t segment = address >> heap->segment_bits << heap->segment_bits;
    struct blob blob = blob_from(vm, GPOINTER_TO_SIZE(memo_get(vm->blob_starts, segment)), address);
    if (blob.kind)
        return blob;
    uint64_t start = find_blob_start(vm, heap, address);
    memo_put(vm->blob_starts, segment, GSIZE_TO_POINTER(start));
    return blob_from(vm, start, address);
}

static GArray *read_method_entries(const struct hotspot *vm)
{
    GArray *entries = g_array_new(false, false, sizeof(struct method_entry));
    uint64_t queue = hotspot_get(vm, INTERPRETER_CODE, 0), start = hotspot_get(vm, QUEUE_START, queue);
    size_t size = MIN(hotspot_get(vm, QUEUE_END, queue), LARGEST_INTERPRETER);
    g_autofree uint8_t *bytes = g_malloc(size + 1);
    struct memory_piece piece = {start, vm->memory->read(vm->memory, start, bytes, size), bytes};
    struct memory_snapshot copy = memory_snapshot_of(&piece, 1);
    for (uint64_t at = 0, length;
         (length = hotspot_read(&vm->layout, &copy.memory, CODELET_SIZE, start + at)) >= WORD &&
         length <= piece.size - MIN(at, piece.size);
         at += length) {
        char description[sizeof "method entry"];
        hotspot_read_text(vm->memory, hotspot_read(&vm->layout, &copy.memory, CODELET_DESCRIPTION, start + at),
                          description, sizeof description);
        struct method_entry entry = {start + at, start + at + length,
                                     start + at + hotspot_find_frame_push(bytes + at, length)};
        if (g_str_equal(description, "method entry"))
            g_array_append_val(entries, entry);
    }
    return entries;
}

bool hotspot_find_method_entry(struct hotspot *vm, uint64_t pc, uint64_t *frame_push)
{
    if (!vm->method_entries)
        vm->method_entries = read_method_entries(vm);
    for (size_t i = 0; i < vm->method_entries->len; i++) {
        const struct method_entry *entry = &g_array_index(vm->method_entries, struct method_entry, i);
        *frame_push = entry->frame_push;
        if (pc >= entry->start && pc < entry->end)
            return true;
    }
    return false;
}
