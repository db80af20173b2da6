/* Where each version keeps what: from the constants that it exports for debuggers, and a table of those it lacks. */
#include <string.h>
#include <unistd.h>

#include "managed/v8.h"
#include "symbols/elf_symbols.h"
#include "symbols/sections.h"

enum {
    WORD = sizeof(uint64_t),
    FUNCTION_TYPES = 16, /* that follow that of a plain function: constructors */
    SEARCH_CHUNK = 64 << 10,
};

#define CONSTANT_PREFIX "v8dbg_"

static const struct unexported {
    int major, minor;
    struct v8_layout layout;
} unexported[] = {
    {10, 2, {.bytecode_positions = 32, .code_deoptimization = 16, .code_positions = 24}},
    {11, 3, {.bytecode_positions = 32, .code_deoptimization = 16, .code_positions = 24}},
    {12, 4, {.bytecode_positions = 24, .code_deoptimization = 8, .code_positions = 16}},
    {13, 6, {.bytecode_positions = 24, .code_deoptimization = 8, .code_positions = 16}},
};

#define FIELD(member) offsetof(struct v8_layout, member)

/* By the start of their names, whose ends change with V8's own types. */
static const struct constant {
    const char *name;
    size_t field;
    uint16_t otherwise; /* the value in versions that do not export it; 0 if all do */
} constants[] = {
    {"class_Map__instance_type__", FIELD(recipe.map_type), 0},
    {"class_JSFunction__shared__", FIELD(recipe.function_shared), 0},
    {"class_SharedFunctionInfo__script", FIELD(recipe.shared_script), 0},
    {"class_SharedFunctionInfo__flags__", FIELD(recipe.shared_number), 0},
    {"class_Script__line_ends__", FIELD(recipe.script_id), 0},
    {"type_JSFunction__JS_FUNCTION_TYPE", FIELD(recipe.first_function_type), 0},
    {"type_Script__", FIELD(recipe.script_type), 0},
    {"type_SharedFunctionInfo__", FIELD(shared_type), 0},
    {"type_ScopeInfo__", FIELD(scope_type), 0},
    {"type_BytecodeArray__", FIELD(bytecode_type), 0},
    {"type_Code__", FIELD(code_type), 0},
    {"class_SharedFunctionInfo__name_or_scope_info__", FIELD(shared_name), 0},
    {"scopeinfo_idx_first_vars", FIELD(scope_variables), 0},
    {"class_BytecodeArray__data__", FIELD(bytecode_start), 0},
    {"CodeKindBaseline", FIELD(baseline_kind), 0},
    {"class_Code__flags__", FIELD(code_flags), 48},
    {"type_InstructionStream__", FIELD(stream_type), UINT16_MAX},
    {"class_Code__instruction_start__uintptr_t", FIELD(header_size), UINT16_MAX},
    {"DeoptimizationDataLiteralArrayIndex", FIELD(literals_index), 2},
    {"DeoptimizationDataInliningPositionsIndex", FIELD(inlinings_index), 7},
};

struct finding {
    struct binary *binary;
    struct v8_layout layout;
    int major, minor, word_size;
    bool is_read;
    struct v8_bytecode_sizes *sizes; /* NULL until asked for */
};

static uint16_t *field_of(struct v8_layout *layout, const struct constant *constant)
{
    return (uint16_t *)((char *)layout + constant->field);
}

static int32_t integer_at(struct binary *binary, uint64_t address)
{
    int32_t value = 0;
    binary_read(binary, address, &value, sizeof value);
    return value;
}

static int32_t integer_named(struct binary *binary, const char *name)
{
    struct symbol symbol;
    return binary_find_symbol(binary, name, &symbol) ? integer_at(binary, symbol.address) : 0;
}

static bool take_constant(const struct elf_symbol *symbol, void *user)
{
    struct finding *finding = user;
    if (!g_str_has_prefix(symbol->symbol.name, CONSTANT_PREFIX))
        return true;
    for (size_t i = 0; i < G_N_ELEMENTS(constants); i++) {
        if (g_str_has_prefix(symbol->symbol.name + strlen(CONSTANT_PREFIX), constants[i].name))
            *field_of(&finding->layout, &constants[i]) = integer_at(finding->binary, symbol->symbol.address);
    }
    return true;
}

static bool read_constants(struct finding *finding)
{
    struct v8_layout *layout = &finding->layout;
    elf_symbols_walk_own(finding->binary, NULL, take_constant, finding);
    for (size_t i = 0; i < G_N_ELEMENTS(constants); i++) {
        uint16_t *field = field_of(layout, &constants[i]);
        if (!*field && !constants[i].otherwise)
            return false;
        if (!*field && constants[i].otherwise != UINT16_MAX)
            *field = constants[i].otherwise;
    }
    /* These have no constants, and follow a field that has. */
    layout->recipe.shared_number += sizeof(uint32_t);
    layout->recipe.script_id += WORD;
    layout->recipe.last_function_type = layout->recipe.first_function_type + FUNCTION_TYPES;
    layout->shared_index = layout->inlinings_index - 1;
    return true;
}

static void examine(struct finding *finding)
{
    finding->word_size = integer_named(finding->binary, CONSTANT_PREFIX "TaggedSize");
    if (!finding->word_size)
        return;
    finding->major = integer_named(finding->binary, "_ZN2v88internal7Version6major_E");
    finding->minor = integer_named(finding->binary, "_ZN2v88internal7Version6minor_E");
    for (size_t i = 0; i < G_N_ELEMENTS(unexported) && finding->word_size == WORD; i++) {
        if (unexported[i].major == finding->major && unexported[i].minor == finding->minor) {
            finding->layout = unexported[i].layout;
            finding->is_read = read_constants(finding);
        }
    }
}

static void finding_destroy(void *finding)
{
    g_free(((struct finding *)finding)->sizes);
    g_free(finding);
}

static struct finding *finding_of(struct binary *binary)
{
    static const char key;
    struct finding *finding = binary_attachment(binary, &key);
    if (!finding) {
        binary_attach(binary, &key, finding = g_new0(struct finding, 1), finding_destroy);
        finding->binary = binary;
        examine(finding);
    }
    return finding;
}

const struct v8_layout *v8_layout_of(struct binary *binary, GError **error)
{
    const struct finding *finding = finding_of(binary);
    if (finding->word_size && !finding->is_read)
        error_set(error, STATUS_UNIMPLEMENTED, "%s has V8 %d.%d%s, and snag reads those of node 18, 20, 22 and 24",
                  binary_name(binary), finding->major, finding->minor,
                  finding->word_size == WORD ? "" : " with compressed pointers");
    return finding->is_read ? &finding->layout : NULL;
}

/* Not every version exports the table, but each row begins with the same bytecodes: two prefixes, and the debugger's.
 */
static void find_sizes(struct binary *binary, struct v8_bytecode_sizes *table)
{
    static const uint8_t narrow[] = {1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6}, wide[] = {1, 1, 1, 1, 1, 3, 5, 7, 9};
    GElf_Shdr section;
    if (!section_named(binary_elf(binary), ".rodata", &section))
        return;
    g_autofree uint8_t *chunk = g_malloc(SEARCH_CHUNK + sizeof narrow);
    for (uint64_t done = 0; done < section.sh_size; done += SEARCH_CHUNK) {
        ssize_t size = pread(binary_fd(binary), chunk, SEARCH_CHUNK + sizeof narrow, (off_t)(section.sh_offset + done));
        if (size <= 0)
            return;
        const uint8_t *first = memmem(chunk, size, narrow, sizeof narrow);
        if (!first)
            continue;
        binary_read(binary, section.sh_addr + done + (first - chunk), table->sizes, sizeof table->sizes);
        const uint8_t *second = memmem(table->sizes, sizeof table->sizes / 3 + sizeof wide, wide, sizeof wide);
        if (second) {
            table->count = second - table->sizes;
            return;
        }
    }
}

const struct v8_bytecode_sizes *v8_bytecode_sizes_of(struct binary *binary)
{
    struct finding *finding = finding_of(binary);
    if (!finding->sizes)
        find_sizes(binary, finding->sizes = g_new0(struct v8_bytecode_sizes, 1));
    return finding->sizes;
}
