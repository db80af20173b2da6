/* Where each version keeps what: from a table up to 3.12, and from then on from the offsets that it publishes. */
#include <string.h>

#include "managed/cpython.h"
#include "probe/code.h"
#include "symbols/symbol_table.h"

enum {
    OLDEST_MINOR = 9,
    FIRST_PUBLISHING_MINOR = 13,
    NEWEST_MINOR = 15,
    PLAIN_HEADER = 16,
    PUBLISHED_WORDS = 64,
    WORD = sizeof(uint64_t),
};

#define EVALUATOR "_PyEval_EvalFrameDefault"

// clang-format off
static const struct python_layout tabled[] = {
    {{.first_interpreter = 32, .first_thread = 8, .thread_id = 176, .thread_frame = 24,
      .frame_previous = 24, .frame_code = 32, .frame_instruction = 104, .frame_generator = 96, .frame_saved_stack = 72,
      .code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120, .code_bytecode = 48, .ascii_text = 48},
     .compact_text = 72, .interpreter_modules = 856, .frame_globals = 48, .frame_locals = 360,
     .code_flags = 36, .code_constants = 56, .code_argument_count = 16, .code_local_names = 72},
    {{.first_interpreter = 32, .first_thread = 8, .thread_id = 176, .thread_frame = 24,
      .frame_previous = 24, .frame_code = 32, .frame_instruction = 96, .frame_generator = 88, .frame_saved_stack = 80,
      .code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120, .code_bytecode = 48, .ascii_text = 48},
     .compact_text = 72, .interpreter_modules = 856, .frame_globals = 48, .frame_locals = 352,
     .code_flags = 36, .code_constants = 56, .code_argument_count = 16, .code_local_names = 72},
    {{.first_interpreter = 40, .first_thread = 16, .thread_id = 152, .thread_frame = 56, .cframe_frame = 8, .cframe_previous = 16,
      .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_owner = 68,
      .code_first_line = 72, .code_file = 112, .code_name = 128, .code_lines = 136, .code_bytecode = 184, .ascii_text = 48},
     .compact_text = 72, .interpreter_modules = 888, .frame_globals = 8, .frame_locals = 72,
     .code_flags = 48, .code_constants = 24, .code_argument_count = 56, .code_local_names = 96},
    {{.first_interpreter = 40, .first_thread = 72, .thread_id = 136, .thread_frame = 56, .cframe_previous = 8,
      .frame_previous = 8, .frame_instruction = 56, .frame_owner = 70, .code_version = 92,
      .code_first_line = 68, .code_file = 112, .code_name = 128, .code_lines = 136, .code_bytecode = 192, .ascii_text = 40},
     .compact_text = 56, .interpreter_modules = 944, .frame_globals = 24, .frame_locals = 72,
     .code_flags = 48, .code_constants = 24, .code_argument_count = 52, .code_local_names = 96},
};
// clang-format on

/* The words of _Py_DebugOffsets at which its parts begin, and two fields that move within theirs. */
static const struct published {
    uint8_t thread, frame, code, object, thread_id, modules;
} published[] = {{19, 28, 34, 44, 24, 11}, {22, 31, 39, 50, 27, 12}, {22, 39, 47, 58, 30, 12}};

static bool read_published(struct binary *binary, unsigned minor, struct python_layout *layout)
{
    const struct published *at = &published[minor - FIRST_PUBLISHING_MINOR];
    uint64_t words[PUBLISHED_WORDS];
    if (binary_read(binary, layout->recipe.runtime, words, sizeof words) != sizeof words ||
        memcmp(words, "xdebugpy", WORD) != 0)
        return false;
    const uint64_t *thread = words + at->thread, *frame = words + at->frame, *code = words + at->code;
    uint16_t header = words[at->object + 1] + WORD, growth = header - PLAIN_HEADER;
    bool has_copies = words[2] && minor > FIRST_PUBLISHING_MINOR;
    *layout = (struct python_layout){
        .recipe = {layout->recipe.runtime,
                   layout->recipe.code_type,
                   minor,
                   header,
                   .first_interpreter = words[5],
                   .next_interpreter = words[8],
                   .first_thread = words[9],
                   .next_thread = thread[2],
                   .thread_id = words[at->thread_id],
                   .thread_frame = thread[4],
                   .frame_previous = frame[1],
                   .frame_code = frame[2],
                   .frame_instruction = frame[3],
                   .frame_owner = frame[5],
                   .frame_copy_index = has_copies ? frame[7] : 0,
                   .code_file = code[1],
                   .code_name = code[3],
                   .code_lines = code[4],
                   .code_first_line = code[5],
                   .code_bytecode = code[9],
                   .code_copies = has_copies ? code[10] : 0,
                   .code_version = code[7] - sizeof(uint32_t),
                   .ascii_text = 40 + growth},
        .is_free_threaded = words[2],
        .compact_text = 56 + growth,
        .state_shift = has_copies ? 8 : 2,
        .interpreter_modules = words[at->modules],
        .frame_globals = 24,
        .frame_locals = frame[4],
        .tuple_items = header + (minor > FIRST_PUBLISHING_MINOR ? 2 * WORD : WORD),
        .code_flags = code[6] - sizeof(uint32_t),
        .code_constants = header + WORD,
        .code_argument_count = code[6],
        .code_local_names = code[7],
    };
    return header == PLAIN_HEADER || header == 2 * PLAIN_HEADER;
}

/* Py_Version came with 3.11. The two before are known by functions that each added. */
static uint32_t version_of(struct binary *binary)
{
    struct symbol symbol;
    uint32_t version = 0;
    if (binary_find_symbol(binary, "Py_Version", &symbol))
        binary_read(binary, symbol.address, &version, sizeof version);
    else if (binary_find_symbol(binary, "PyFrame_GetCode", &symbol))
        version = 3 << 24 | (binary_find_symbol(binary, "Py_NewRef", &symbol) ? 10 : 9) << 16;
    return version;
}

struct finding {
    struct python_layout layout;
    bool is_python, is_read;
    uint32_t version;
    GArray *evaluator; /* struct span; NULL until asked for */
};

static void finding_destroy(void *finding)
{
    g_clear_pointer(&((struct finding *)finding)->evaluator, g_array_unref);
    g_free(finding);
}

static void examine(struct binary *binary, struct finding *finding)
{
    struct symbol runtime, code_type;
    finding->is_python =
        binary_find_symbol(binary, EVALUATOR, &runtime) && binary_find_symbol(binary, "PyCode_Type", &code_type);
    finding->version = finding->is_python ? version_of(binary) : 0;
    unsigned minor = finding->version >> 16 & 0xff;
    if (finding->version >> 24 != 3 || minor < OLDEST_MINOR || minor > NEWEST_MINOR ||
        !binary_find_symbol(binary, "_PyRuntime", &runtime))
        return;
    struct python_layout *layout = &finding->layout;
    if (minor < FIRST_PUBLISHING_MINOR) {
        *layout = tabled[minor - OLDEST_MINOR];
        layout->recipe.minor_version = minor;
        layout->recipe.header_size = PLAIN_HEADER;
        layout->recipe.next_thread = WORD;
        layout->state_shift = 2;
        layout->tuple_items = PLAIN_HEADER + WORD;
    }
    layout->recipe.runtime = runtime.address;
    layout->recipe.code_type = code_type.address;
    finding->is_read = minor < FIRST_PUBLISHING_MINOR || read_published(binary, minor, layout);
}

static struct finding *finding_of(struct binary *binary)
{
    static const char key;
    struct finding *finding = binary_attachment(binary, &key);
    if (!finding) {
        binary_attach(binary, &key, finding = g_new0(struct finding, 1), finding_destroy);
        examine(binary, finding);
    }
    return finding;
}

const struct python_layout *python_layout_of(struct binary *binary, GError **error)
{
    const struct finding *finding = finding_of(binary);
    g_autofree char *version =
        finding->version ? g_strdup_printf("%u.%u", finding->version >> 24, finding->version >> 16 & 0xff) : NULL;
    if (finding->is_python && !finding->is_read)
        error_set(error, STATUS_UNIMPLEMENTED, "%s is CPython %s, and snag reads 3.%d to 3.%d", binary_name(binary),
                  version ?: "3.8 or earlier", OLDEST_MINOR, NEWEST_MINOR);
    return finding->is_read ? &finding->layout : NULL;
}

static GArray *find_evaluator(struct binary *binary)
{
    GArray *spans = g_array_new(false, false, sizeof(struct span));
    struct symbol evaluator = {0};
    binary_find_symbol(binary, EVALUATOR, &evaluator);
    struct span part = {evaluator.address, evaluator.address + evaluator.size};
    g_array_append_val(spans, part);
    struct sweep sweep;
    sweep_init(&sweep, binary, part);
    for (struct instruction_outline at; sweep_next(&sweep, &at);) {
        if (at.is_direct && at.flow != FLOW_CALL && !spans_hold(spans, at.target) &&
            code_has_frame(binary, at.target) && binary_unwind_range_at(binary, at.target, &part.start, &part.end))
            g_array_append_val(spans, part);
    }
    return spans;
}

bool python_is_in_evaluator(struct binary *binary, uint64_t address)
{
    struct finding *finding = finding_of(binary);
    if (!finding->evaluator)
        finding->evaluator = find_evaluator(binary);
    return spans_hold(finding->evaluator, address);
}
