#include "safeguard/copy_search.h"

#include <stdlib.h>
#include <unistd.h>

#include "bpf/shared.h"
#include "bpf/trap_marks.h"
#include "ptrace/forced_write.h"

enum {
    FIRST_BLOCK = 128,
    BLOCK = 64 << 10,
    /* In bytes that are equal and telling. Below the first, a likeness is chance; from the second on, it is a copy. */
    MIN_EVIDENCE = 6,
    FULL_EVIDENCE = 256,
    /* No better likeness is looked for inside one of this length. */
    SETTLED_BYTES = 4096,
    /* More than this many in a row are a JIT's filling. */
    MAX_ADJACENT_TRAPS = 4,
    MAX_LIKENESSES = 1 << 14,
    MAX_ORIGINS_TRIED = 4096,
    RECENT_LIKENESSES = 16,
};

/* Memory that equals a part of a file, except that it may have traps. */
struct likeness {
    uint64_t start, end;
    uint64_t shift; /* from an address to its offset in the file */
    int file, fd;
    unsigned evidence; /* counted up to FULL_EVIDENCE */
    bool differs, is_refuted;
};

struct state {
    const struct copy_search *search;
    struct likeness *found;
    size_t count;
    uint64_t settled_until;
    struct copy_search_result result;
    uint8_t copy[BLOCK], original[BLOCK], scanned[BLOCK + 2 * TRAP_EDGE_BYTES];
};

static uint64_t length_of(const struct likeness *likeness)
{
    return likeness->end - likeness->start;
}

static bool is_settled(const struct likeness *likeness)
{
    return length_of(likeness) >= SETTLED_BYTES && likeness->evidence == FULL_EVIDENCE;
}

static int best_first(const void *left, const void *right)
{
    const struct likeness *a = left, *b = right;
    if (a->evidence != b->evidence)
        return a->evidence > b->evidence ? -1 : 1;
    return (length_of(a) < length_of(b)) - (length_of(a) > length_of(b));
}

static size_t read_at(int fd, void *bytes, size_t size, uint64_t offset)
{
    ssize_t got = pread(fd, bytes, size, (off_t)offset);
    return got < 0 ? 0 : (size_t)got;
}

/* Reads the same bytes of the memory and of the file. Returns how many both have. */
static size_t read_both(struct state *state, const struct likeness *likeness, uint64_t address, size_t size)
{
    size = read_at(likeness->fd, state->original, size, address + likeness->shift);
    return read_at(state->search->memory, state->copy, size, address);
}

/* Returns how many of the bytes that have been read agree, from their first or from their last. */
static size_t compare(const struct state *state, struct likeness *likeness, size_t size, bool backwards,
                      unsigned *adjacent_traps)
{
    for (size_t done = 0; done < size; done++) {
        size_t at = backwards ? size - 1 - done : done;
        if (likeness->evidence == FULL_EVIDENCE && size - done >= FIRST_BLOCK && done % FIRST_BLOCK == 0) {
            size_t first = backwards ? at + 1 - FIRST_BLOCK : at;
            if (memcmp(&state->copy[first], &state->original[first], FIRST_BLOCK) == 0) {
                done += FIRST_BLOCK - 1;
                *adjacent_traps = 0;
                continue;
            }
        }
        if (state->copy[at] == state->original[at]) {
            *adjacent_traps *= state->copy[at] == BREAKPOINT_BYTE;
            likeness->evidence += likeness->evidence < FULL_EVIDENCE && trap_byte_is_telling(state->copy[at]);
        } else if (state->copy[at] == BREAKPOINT_BYTE && ++*adjacent_traps <= MAX_ADJACENT_TRAPS) {
            likeness->differs = true;
        } else {
            return done;
        }
    }
    return size;
}

static void extend(struct state *state, struct likeness *likeness, bool backwards)
{
    const struct copy_search *search = state->search;
    unsigned adjacent_traps = 0;
    for (size_t block = FIRST_BLOCK;; block = MIN(4 * block, BLOCK)) {
        uint64_t room = backwards ? MIN(likeness->start - search->start, likeness->start + likeness->shift)
                                  : search->end - likeness->end;
        size_t wanted = MIN(block, room);
        size_t size = read_both(state, likeness, backwards ? likeness->start - wanted : likeness->end, wanted);
        size_t agreed = backwards && size < wanted ? 0 : compare(state, likeness, size, backwards, &adjacent_traps);
        *(backwards ? &likeness->start : &likeness->end) += backwards ? -agreed : agreed;
        if (likeness->differs && likeness->evidence == FULL_EVIDENCE && search->on_found)
            search->on_found(search->user);
        if (agreed < block)
            return;
    }
}

static struct likeness measure(struct state *state, int file, int fd, uint64_t address, uint64_t offset)
{
    struct likeness likeness = {.start = address, .end = address, .shift = offset - address, .file = file, .fd = fd};
    extend(state, &likeness, false);
    extend(state, &likeness, true);
    return likeness;
}

static bool is_known(const struct state *state, int file, uint64_t address, uint64_t offset)
{
    for (size_t i = state->count - MIN(state->count, RECENT_LIKENESSES); i < state->count; i++) {
        const struct likeness *known = &state->found[i];
        if (known->file == file && known->shift == offset - address && address >= known->start && address < known->end)
            return true;
    }
    return false;
}

static void keep(struct state *state, const struct likeness *likeness)
{
    if (is_settled(likeness)) {
        state->settled_until = MAX(state->settled_until, likeness->end);
        while (state->count && state->found[state->count - 1].start >= likeness->start &&
               state->found[state->count - 1].end <= likeness->end)
            state->count--;
    }
    if (state->count < MAX_LIKENESSES)
        state->found[state->count++] = *likeness;
    else
        state->result.unmended += likeness->differs;
}

/* `byte` is that of `address`, with its surroundings. */
static void try_edge(struct state *state, const uint8_t *byte, uint64_t address, enum trap_edge edge)
{
    const struct copy_search *search = state->search;
    __u64 words[2];
    memcpy(words, byte - edge, sizeof words);
    uint64_t mark = trap_mark(words, edge);
    const struct trap_entry *entry = NULL;
    struct likeness best = {0};
    for (int tried = 0; tried < MAX_ORIGINS_TRIED && address >= state->settled_until && !is_settled(&best) &&
                        (entry = trap_index_find(search->traps, mark, entry));
         tried++) {
        uint64_t offset = entry->offset + entry->edge_distance;
        int fd = is_known(state, entry->file, address, offset) ? -1 : search->open_file(search->user, entry->file);
        if (fd < 0)
            continue;
        struct likeness likeness = measure(state, entry->file, fd, address, offset);
        if (best_first(&likeness, &best) < 0)
            best = likeness;
    }
    if (best.evidence >= MIN_EVIDENCE)
        keep(state, &best);
}

static const uint8_t *end_of_run(const uint8_t *byte, const uint8_t *end)
{
    static const uint8_t run[32] = {[0 ... 31] = BREAKPOINT_BYTE};
    while (end - byte >= (ptrdiff_t)sizeof run && memcmp(byte, run, sizeof run) == 0)
        byte += sizeof run;
    while (byte < end && *byte == BREAKPOINT_BYTE)
        byte++;
    return byte;
}

static void scan_block(struct state *state, uint64_t start, size_t size)
{
    const struct copy_search *search = state->search;
    uint8_t *first = state->scanned + TRAP_EDGE_BYTES;
    size_t before = MIN(start - search->start, TRAP_EDGE_BYTES);
    memset(state->scanned, 0, TRAP_EDGE_BYTES);
    read_at(search->memory, first - before, before, start - before);
    size_t got = read_at(search->memory, first, MIN(size + TRAP_EDGE_BYTES, search->end - start), start);
    memset(first + got, 0, size + TRAP_EDGE_BYTES - got);
    const uint8_t *end = first + MIN(size, got);
    for (const uint8_t *byte = first; (byte = memchr(byte, BREAKPOINT_BYTE, end - byte));) {
        if (byte[-1] != BREAKPOINT_BYTE)
            try_edge(state, byte, start + (byte - first), TRAP_RUN_BEGINS);
        byte = end_of_run(byte, end);
        if (*byte != BREAKPOINT_BYTE)
            try_edge(state, byte - 1, start + (byte - 1 - first), TRAP_RUN_ENDS);
    }
}

static void scan(struct state *state)
{
    const struct copy_search *search = state->search;
    for (uint64_t start = search->start; start < search->end; start = MAX(start + BLOCK, state->settled_until)) {
        size_t size = MIN(BLOCK, search->end - start);
        if (!search->is_in_use || search->is_in_use(search->user, start, start + size))
            scan_block(state, start, size);
    }
}

/* A short likeness is refuted if the file has those very bytes somewhere, amid more that agrees. It becomes that one.
 */
static void look_for_true_origin(struct state *state, struct likeness *likeness)
{
    uint8_t sought[2 * FULL_EVIDENCE];
    size_t size = length_of(likeness);
    if (size > sizeof sought || read_at(state->search->memory, sought, size, likeness->start) < size)
        return;
    size_t got = BLOCK;
    for (uint64_t offset = 0; got == BLOCK; offset += BLOCK - size + 1) {
        got = read_at(likeness->fd, state->scanned, BLOCK, offset);
        const uint8_t *end = state->scanned + got;
        for (const uint8_t *at = state->scanned; (at = memmem(at, end - at, sought, size)); at++) {
            struct likeness other =
                measure(state, likeness->file, likeness->fd, likeness->start, offset + (at - state->scanned));
            if (length_of(&other) > size) {
                *likeness = other;
                return;
            }
        }
    }
}

static bool is_claimed_earlier(const struct state *state, const struct likeness *likeness, uint64_t start, uint64_t end)
{
    for (const struct likeness *other = state->found; other < likeness; other++) {
        if (!other->is_refuted && other->start <= start && end <= other->end)
            return true;
    }
    return false;
}

/* A new array with a bit for each byte, which is set where the file has had a trap. */
static uint8_t *locate_traps(const struct state *state, const struct likeness *likeness)
{
    const struct trap_index *traps = state->search->traps;
    uint8_t *bits = g_malloc0(length_of(likeness) / 8 + 1);
    for (const struct trap_entry *entry = traps->entries; entry < traps->entries + traps->count; entry++) {
        uint64_t at = entry->offset - likeness->shift - likeness->start;
        if (entry->file == likeness->file && at < length_of(likeness))
            bits[at / 8] |= 1 << at % 8;
    }
    return bits;
}

/* One write serves a page's traps, since a copy can have a hundred thousand. */
static void mend_page(struct state *state, const struct likeness *likeness, const uint8_t *bits, uint64_t from)
{
    size_t size = MIN(CPU_PAGE_SIZE, length_of(likeness) - from), first = size, last = 0, count = 0;
    uint64_t address = likeness->start + from;
    bool is_read = false;
    for (size_t at = 0; at < size; at++) {
        uint8_t eight = bits[(from + at) / 8];
        at |= eight ? 0 : 7;
        if (!(eight >> at % 8 & 1))
            continue;
        if (!is_read && read_both(state, likeness, address, size) < size)
            return;
        is_read = true;
        if (state->copy[at] != BREAKPOINT_BYTE || state->original[at] == BREAKPOINT_BYTE ||
            is_claimed_earlier(state, likeness, address + at, address + at + 1))
            continue;
        state->copy[at] = state->original[at];
        first = MIN(first, at);
        last = at;
        count++;
    }
    if (!count)
        return;
    size = last + 1 - first;
    bool is_written =
        forced_write(state->search->thread, state->search->memory, &state->copy[first], size, address + first);
    *(is_written ? &state->result.mended : &state->result.unmended) += count;
}

static void mend(struct state *state, struct likeness *likeness)
{
    likeness->is_refuted = is_claimed_earlier(state, likeness, likeness->start, likeness->end);
    if (likeness->is_refuted || !likeness->differs)
        return;
    if (likeness->evidence < FULL_EVIDENCE)
        look_for_true_origin(state, likeness);
    g_autofree uint8_t *bits = locate_traps(state, likeness);
    for (uint64_t from = 0; from < length_of(likeness); from += CPU_PAGE_SIZE)
        mend_page(state, likeness, bits, from);
}

struct copy_search_result copy_search_run(const struct copy_search *search)
{
    g_autofree struct state *state = g_new(struct state, 1);
    g_autofree struct likeness *found = g_new(struct likeness, MAX_LIKENESSES);
    state->search = search;
    state->found = found;
    state->count = state->settled_until = 0;
    state->result = (struct copy_search_result){0};
    scan(state);
    qsort(found, state->count, sizeof *found, best_first);
    for (size_t i = 0; i < state->count; i++)
        mend(state, &found[i]);
    return state->result;
}
