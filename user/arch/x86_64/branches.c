#include "arch/branches.h"

#include <emmintrin.h>
#include <string.h>

enum {
    SHORT_REACH = 130, /* of a jump with a one-byte distance, from its opcode */
    NEAR_LENGTH = 5,   /* a jump's last opcode byte, and four of distance */
    LANE = sizeof(__m128i),
    CHUNK = 16 << 10,
    MAX_SEGMENT_SIZE = 1 << 30,
};

/* Reads a span in overlapping chunks, so that `at[-1]` and a few bytes after each position can be looked at. */
struct scan {
    struct binary *binary;
    struct span rest;
    uint64_t address; /* of bytes[1] */
    size_t size;
    uint8_t bytes[1 + CHUNK + 2 * LANE];
};

static void scan_init(struct scan *scan, struct binary *binary, struct span span)
{
    scan->binary = binary;
    scan->rest = span;
    scan->size = 0;
    scan->bytes[0] = 0;
}

static bool scan_next(struct scan *scan)
{
    if (scan->rest.start >= scan->rest.end)
        return false;
    size_t wanted = MIN(CHUNK, scan->rest.end - scan->rest.start);
    scan->bytes[0] = scan->bytes[scan->size];
    scan->address = scan->rest.start;
    size_t got = code_read(scan->binary, scan->address, scan->bytes + 1, wanted + NEAR_LENGTH);
    memset(scan->bytes + 1 + got, 0, LANE + NEAR_LENGTH);
    scan->size = MIN(got, wanted);
    scan->rest.start += scan->size;
    return scan->size > 0;
}

static __m128i equals(__m128i bytes, uint8_t mask, uint8_t value)
{
    return _mm_cmpeq_epi8(_mm_and_si128(bytes, _mm_set1_epi8((char)mask)), _mm_set1_epi8((char)value));
}

static __m128i lane_at(const uint8_t *at)
{
    return _mm_loadu_si128((const __m128i *)at);
}

/* Each of these gives a bit for each of 16 positions. This one: call, jmp and jcc with four bytes of distance. */
static unsigned near_opcodes(const uint8_t *at)
{
    __m128i conditional = _mm_and_si128(equals(lane_at(at - 1), 0xff, 0x0f), equals(lane_at(at), 0xf0, 0x80));
    return _mm_movemask_epi8(_mm_or_si128(conditional, equals(lane_at(at), 0xfe, 0xe8)));
}

/* jcc, jmp, loop and jrcxz with one byte of distance. */
static unsigned short_opcodes(const uint8_t *at)
{
    __m128i bytes = lane_at(at);
    __m128i conditional = _mm_or_si128(equals(bytes, 0xf0, 0x70), equals(bytes, 0xfc, 0xe0));
    return _mm_movemask_epi8(_mm_or_si128(conditional, equals(bytes, 0xff, 0xeb)));
}

/* jmp to a register, or through memory with an index. */
static unsigned table_opcodes(const uint8_t *at)
{
    __m128i form = _mm_or_si128(equals(lane_at(at + 1), 0xf8, 0xe0), equals(lane_at(at + 1), 0x3f, 0x24));
    return _mm_movemask_epi8(_mm_and_si128(equals(lane_at(at), 0xff, 0xff), form));
}

static unsigned lane_mask(const struct scan *scan, size_t offset)
{
    return (1U << MIN(LANE, scan->size - offset)) - 1;
}

static uint64_t near_target(const struct scan *scan, size_t offset)
{
    int32_t distance;
    memcpy(&distance, scan->bytes + 2 + offset, sizeof(distance));
    return scan->address + offset + NEAR_LENGTH + distance;
}

static uint64_t short_target(const struct scan *scan, size_t offset)
{
    return scan->address + offset + 2 + (int8_t)scan->bytes[2 + offset];
}

/* A bit for each byte of a segment on which a near jump or call may land. */
struct target_map {
    struct span segment;
    uint8_t *bits;
};

static void target_map_clear(void *map)
{
    g_free(((struct target_map *)map)->bits);
}

static void mark_target(GArray *all, uint64_t target)
{
    for (unsigned i = 0; i < all->len; i++) {
        struct target_map *map = &g_array_index(all, struct target_map, i);
        uint64_t offset = target - map->segment.start;
        if (span_holds(map->segment, target))
            map->bits[offset / 8] |= 1 << offset % 8;
    }
}

static void mark_targets_from(struct binary *binary, struct span segment, GArray *all)
{
    struct scan scan;
    for (scan_init(&scan, binary, segment); scan_next(&scan);) {
        for (size_t lane = 0; lane < scan.size; lane += LANE) {
            for (unsigned bits = near_opcodes(scan.bytes + 1 + lane) & lane_mask(&scan, lane); bits; bits &= bits - 1)
                mark_target(all, near_target(&scan, lane + __builtin_ctz(bits)));
        }
    }
}

static GArray *target_maps_of(struct binary *binary)
{
    static const char key;
    GArray *all = binary_attachment(binary, &key);
    if (all)
        return all;
    all = g_array_new(false, false, sizeof(struct target_map));
    g_array_set_clear_func(all, target_map_clear);
    binary_attach(binary, &key, all, (GDestroyNotify)g_array_unref);

    const GArray *segments = code_segments(binary);
    for (unsigned i = 0; i < segments->len; i++) {
        struct span segment = g_array_index(segments, struct span, i);
        if (segment.end - segment.start > MAX_SEGMENT_SIZE)
            return g_array_set_size(all, 0);
        struct target_map map = {segment, g_malloc0((segment.end - segment.start) / 8 + 1)};
        g_array_append_val(all, map);
    }
    for (unsigned i = 0; i < segments->len; i++)
        mark_targets_from(binary, g_array_index(segments, struct span, i), all);
    return all;
}

static const struct target_map *target_map_around(struct binary *binary, struct span targets)
{
    GArray *all = target_maps_of(binary);
    for (unsigned i = 0; i < all->len; i++) {
        const struct target_map *map = &g_array_index(all, struct target_map, i);
        if (span_holds(map->segment, targets.start) && span_holds(map->segment, targets.end - 1))
            return map;
    }
    return NULL;
}

/* The instruction that covers an address. Addresses must rise from one call to the next; `sweep` starts out empty. */
static bool instruction_over(struct sweep *sweep, uint64_t address, struct instruction_outline *outline)
{
    if (address >= sweep->end) {
        struct span function;
        if (!code_span_at(sweep->binary, address, &function))
            return false;
        sweep_init(sweep, sweep->binary, function);
    }
    while (sweep->next <= address) {
        if (!sweep_next(sweep, outline))
            return false;
    }
    return true;
}

static bool short_jump_may_enter(struct binary *binary, struct span sources, struct span targets)
{
    struct scan scan;
    struct sweep sweep;
    struct instruction_outline outline = {0};
    sweep_init(&sweep, binary, (struct span){0, 0});
    for (scan_init(&scan, binary, sources); scan_next(&scan);) {
        for (size_t lane = 0; lane < scan.size; lane += LANE) {
            for (unsigned bits = short_opcodes(scan.bytes + 1 + lane) & lane_mask(&scan, lane); bits;
                 bits &= bits - 1) {
                size_t offset = lane + __builtin_ctz(bits);
                if (!span_holds(targets, short_target(&scan, offset)))
                    continue;
                bool is_decoded = instruction_over(&sweep, scan.address + offset, &outline);
                if (!is_decoded || (outline.is_direct && span_holds(targets, outline.target)))
                    return true;
            }
        }
    }
    return false;
}

bool branches_may_enter(struct binary *binary, struct span targets)
{
    const struct target_map *map = target_map_around(binary, targets);
    if (!map)
        return true;
    struct span segment = map->segment;
    for (uint64_t offset = targets.start - segment.start; offset < targets.end - segment.start; offset++) {
        if (map->bits[offset / 8] >> offset % 8 & 1)
            return true;
    }
    struct span sources = {targets.start - MIN(SHORT_REACH, targets.start - segment.start),
                           targets.end + MIN(SHORT_REACH, segment.end - targets.end)};
    return short_jump_may_enter(binary, sources, targets);
}

static bool has_table_opcode(struct binary *binary, struct span function)
{
    struct scan scan;
    for (scan_init(&scan, binary, function); scan_next(&scan);) {
        for (size_t lane = 0; lane < scan.size; lane += LANE) {
            if (table_opcodes(scan.bytes + 1 + lane) & lane_mask(&scan, lane))
                return true;
        }
    }
    return false;
}

/* A jump to a register is a tail call if the function neither indexes memory nor takes an address of its own. */
bool branches_may_use_table(struct binary *binary, struct span function)
{
    if (!has_table_opcode(binary, function))
        return false;
    bool jumps = false, picks_target = false;
    struct sweep sweep;
    struct instruction instruction;
    for (sweep_init(&sweep, binary, function); sweep_next_decoded(&sweep, &instruction);) {
        const struct instruction_operand *operand = &instruction.operand;
        bool is_indexed = operand->index != NO_REGISTER && operand->size > 0;
        jumps |= instruction.flow == FLOW_JUMP && !instruction.is_direct && (!operand->is_memory || is_indexed);
        picks_target |= is_indexed || instruction.is_table_jump || span_holds(function, operand->displacement);
        if (jumps && picks_target)
            return true;
    }
    return sweep.next != function.end;
}

/* The end of the last bytes that could be a jump to the target; the function's start if there are none. */
static uint64_t last_possible_jump(struct binary *binary, struct span function, uint64_t target)
{
    uint64_t end = function.start;
    struct scan scan;
    for (scan_init(&scan, binary, function); scan_next(&scan);) {
        for (size_t lane = 0; lane < scan.size; lane += LANE) {
            const uint8_t *at = scan.bytes + 1 + lane;
            bool is_in_reach = scan.address + lane + LANE + SHORT_REACH - target <= LANE + 2 * SHORT_REACH;
            unsigned near = near_opcodes(at), bits = (near | (is_in_reach ? short_opcodes(at) : 0));
            for (bits &= lane_mask(&scan, lane); bits; bits &= bits - 1) {
                size_t offset = lane + __builtin_ctz(bits);
                if ((near >> offset % LANE & 1 ? near_target : short_target)(&scan, offset) == target)
                    end = scan.address + offset + 1;
            }
        }
    }
    return end;
}

void branches_find(struct binary *binary, struct span function, uint64_t target, GArray *jumps)
{
    uint64_t end = last_possible_jump(binary, function, target);
    struct sweep sweep;
    struct instruction_outline outline;
    for (sweep_init(&sweep, binary, function); sweep.next < end && sweep_next(&sweep, &outline);) {
        if (outline.is_direct && outline.flow != FLOW_CALL && outline.target == target)
            g_array_append_val(jumps, outline.address);
    }
}
