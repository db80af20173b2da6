#include "managed/goroutines.h"

#include "base/cursor.h"
#include "probe/code.h"
#include "symbols/sections.h"
#include "symbols/symbol_table.h"

enum {
    WORD = sizeof(uint64_t),
    OLDEST_MINOR = 18,
    NEWEST_MINOR = 26,
    BUILD_INFO_HEADER = 32,
    SAVED_SP = 56, /* then its pc, and the goroutine itself */
    READ_BYTES = 192,
    MAX_GOROUTINES = 1 << 24,
    BEING_SCANNED = 0x1000,
};

enum goroutine_status {
    RUNNABLE = 1,
    RUNNING,
    IN_SYSTEM_CALL,
    WAITING,
    COPYING_STACK = 8,
    PREEMPTED,
    LEAKED,
};

/* 0 if it does not say. */
static unsigned minor_version_of(struct binary *binary)
{
    struct cursor info = section_bytes_named(binary_elf(binary), ".go.buildinfo");
    cursor_take(&info, BUILD_INFO_HEADER);
    struct cursor text = cursor_slice(&info, cursor_uleb(&info));
    g_autofree char *version = g_strndup(text.left ? (const char *)text.at : "", text.left);
    const char *found = strstr(version, "go1.");
    return found ? g_ascii_strtoull(found + strlen("go1."), NULL, 10) : 0;
}

typedef bool recogniser(const struct memory *memory, uint64_t address);

static bool is_list_of_goroutines(const struct memory *memory, uint64_t address)
{
    uint64_t slice[3];
    if (!memory_read(memory, address, slice, sizeof slice) || !slice[1] || slice[1] > slice[2] ||
        slice[2] > 2 * MAX_GOROUTINES)
        return false;
    uint64_t first = memory_word(memory, slice[0]);
    return first && memory_word(memory, first + SAVED_SP + 2 * WORD) == first;
}

/* At most `size` bytes, with a NUL. */
static bool read_string(const struct memory *memory, uint64_t address, char *text, size_t size)
{
    uint64_t length = memory_word(memory, address + WORD);
    memset(text, 0, size);
    return length && length < size && memory_read(memory, memory_word(memory, address), text, length);
}

static bool is_list_of_reasons(const struct memory *memory, uint64_t address)
{
    char second[32];
    return read_string(memory, address + 2 * WORD, second, sizeof second) && g_str_equal(second, "GC assist marking");
}

/* A stripped program has no names for its variables, but has them for the functions that use those. */
static uint64_t find_used_by(struct binary *binary, uint64_t bias, const struct memory *memory, const char *function,
                             recogniser *is_wanted)
{
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (const struct symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        if (!g_str_equal(symbol->name, function))
            continue;
        struct sweep sweep;
        struct instruction at;
        for (sweep_init(&sweep, binary, (struct span){symbol->address, symbol->address + symbol->size});
             sweep_next_decoded(&sweep, &at);) {
            if (at.operand.is_pc_relative && is_wanted(memory, at.operand.displacement + bias))
                return at.operand.displacement + bias;
        }
    }
    return 0;
}

bool go_runtime_find(struct binary *binary, uint64_t bias, const struct memory *memory, struct go_runtime *runtime,
                     GError **error)
{
    unsigned minor = minor_version_of(binary);
    if (minor < OLDEST_MINOR || minor > NEWEST_MINOR)
        return fail(error, STATUS_UNIMPLEMENTED, "%s was not built by Go 1.%d to 1.%d, whose goroutines snag reads",
                    binary_name(binary), OLDEST_MINOR, NEWEST_MINOR);
    /* 1.23 added a word for system calls, and 1.25 took one from the saved registers. */
    unsigned added = minor >= 23 ? WORD : 0, taken = minor >= 25 ? WORD : 0;
    *runtime = (struct go_runtime){
        .all = find_used_by(binary, bias, memory, "runtime.allgadd", is_list_of_goroutines),
        .wait_reasons = find_used_by(binary, bias, memory, "runtime.goroutineheader", is_list_of_reasons),
        .saved_bp = 104 - taken,
        .system_call_sp = 112 - taken,
        .status = 144 + added - taken,
        .id = 152 + added - taken,
        .wait_reason = 176 + added - taken,
    };
    return runtime->all || fail(error, STATUS_UNAVAILABLE, "%s has no list of goroutines yet, or none that can be read",
                                binary_name(binary));
}

GArray *goroutines_list(const struct go_runtime *runtime, const struct memory *memory, GError **error)
{
    /* The list grows, and its new place is stored first. */
    uint64_t count = memory_word(memory, runtime->all + WORD), items = memory_word(memory, runtime->all);
    if (count > MAX_GOROUTINES) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED, "it has more than %d goroutines", MAX_GOROUTINES);
        return NULL;
    }
    GArray *all = g_array_set_size(g_array_new(false, false, WORD), count);
    return g_array_set_size(all, count ? memory->read(memory, items, all->data, count * WORD) / WORD : 0);
}

bool goroutine_read(const struct go_runtime *runtime, const struct memory *memory, uint64_t address,
                    struct goroutine *goroutine)
{
    static const char *const states[] = {
        [RUNNABLE] = "runnable",       [RUNNING] = "running",     [IN_SYSTEM_CALL] = "syscall", [WAITING] = "waiting",
        [COPYING_STACK] = "copystack", [PREEMPTED] = "preempted", [LEAKED] = "leaked"};
    uint64_t words[READ_BYTES / WORD];
    if (!memory_read(memory, address, words, sizeof words))
        return false;
    uint32_t status = (uint32_t)words[runtime->status / WORD] & ~BEING_SCANNED;
    if (status >= G_N_ELEMENTS(states) || !states[status])
        return false;
    *goroutine = (struct goroutine){words[runtime->id / WORD], words[0], .stack_high = words[1]};
    if (status != RUNNING && status != COPYING_STACK) {
        const uint64_t *saved = &words[(status == IN_SYSTEM_CALL ? runtime->system_call_sp : SAVED_SP) / WORD];
        goroutine->sp = saved[0];
        goroutine->pc = saved[1];
        goroutine->fp = words[runtime->saved_bp / WORD];
    }
    uint8_t reason = words[runtime->wait_reason / WORD];
    if (status != WAITING || !runtime->wait_reasons ||
        !read_string(memory, runtime->wait_reasons + (uint64_t)reason * 2 * WORD, goroutine->state,
                     sizeof goroutine->state))
        g_strlcpy(goroutine->state, states[status], sizeof goroutine->state);
    return true;
}
