#include "runtime/javascript.h"

#include "base/cached_memory.h"
#include "base/memo.h"
#include "bpf/v8_walk.h"
#include "managed/v8.h"
#include "proc/process_memory.h"
#include "runtime/recipes.h"

enum {
    WORD = sizeof(uint64_t),
    FRAME_BYTECODE = -32, /* from the frame pointer, like V8_FRAME_FUNCTION */
    FRAME_OFFSET = -40,
    REMEMBERED_FUNCTIONS = 16384,
    REMEMBERED_SCRIPTS = 1024,
    REMEMBERED_PLACES = 32768,
    LONGEST_FUNCTION = 1 << 20,
    LONGEST_STUB = 16 << 10,
};

#define REGEXP UINT64_C(2) /* in place of an identity */

/* What a spot's `details` are. Interpreted code has no pc, and compiled code no bytecode. */
enum detail {
    DETAIL_SALT,
    DETAIL_PC,
    DETAIL_BYTECODE,
};

struct function {
    char *name, *file;
    uint32_t first_line;
    int32_t start, end;
};

/* The code at a pc, as it was at the last look. */
struct known_code {
    struct v8_code code; /* with header 0 if there is none */
    uint64_t shared;
    unsigned round;
};

struct javascript_runtime {
    struct runtime runtime;
    GHashTable *engines; /* struct context -> struct module, with a reference */
    struct memo *functions, *scripts, *codes;
    /* What has been read of one process since the last poll, which ends a round. */
    const struct context *reading;
    struct process_memory live;
    struct cached_memory cached;
    unsigned round;
    struct source_frame described[V8_MAX_INLINED];
    GStringChunk *described_text;
};

struct reader {
    struct javascript_runtime *self;
    const struct module *module;
    struct v8_heap heap;
    uint64_t salt;
};

static void function_destroy(void *function)
{
    g_free(((struct function *)function)->name);
    g_free(((struct function *)function)->file);
    g_free(function);
}

static bool open_reader(struct runtime *runtime, const struct context *context, uint64_t salt, struct reader *reader)
{
    struct javascript_runtime *self = (struct javascript_runtime *)runtime;
    const struct module *module = g_hash_table_lookup(self->engines, context);
    if (!module)
        return false;
    if (self->reading != context)
        g_hash_table_remove_all(self->cached.pages);
    self->reading = context;
    self->live = process_memory_of(context_live_thread(context));
    *reader = (struct reader){self, module, {v8_layout_of(module->backing, NULL), &self->cached.memory}, salt};
    return true;
}

static void hear(struct runtime *runtime, const struct announcement *news)
{
    struct javascript_runtime *self = (struct javascript_runtime *)runtime;
    g_autoptr(GError) refusal = NULL;
    if (news->kind == PROCESS_PROGRAM_ENDING)
        g_hash_table_remove(self->engines, news->context);
    else if (news->kind == PROCESS_BEGAN && g_hash_table_contains(self->engines, news->parent))
        g_hash_table_insert(self->engines, news->context, module_ref(g_hash_table_lookup(self->engines, news->parent)));
    else if (news->kind == PROCESS_MAPPED && news->module->kind == MODULE_FILE && news->module->backing &&
             !g_hash_table_contains(self->engines, news->context) && v8_layout_of(news->module->backing, &refusal))
        g_hash_table_insert(self->engines, news->context, module_ref(news->module));
    if (refusal)
        runtime_refuse(news->module, refusal->message);
}

static void end_round(struct runtime *runtime, bool is_last G_GNUC_UNUSED)
{
    struct javascript_runtime *self = (struct javascript_runtime *)runtime;
    self->reading = NULL;
    self->round++;
}

/* V8's builtins lie in its file, and have no CFI. */
static void find_code(struct runtime *runtime, const struct context *context, uint64_t address G_GNUC_UNUSED,
                      struct unwind_code *code)
{
    const struct module *module = g_hash_table_lookup(((struct javascript_runtime *)runtime)->engines, context);
    code->has_frame_pointers |= module && code->binary == module->backing;
}

/* What is left without a name is WebAssembly, as a rule, for which the flags still help. */
static bool find_naming(struct runtime *runtime, const struct context *context, struct naming *naming)
{
    bool is_read = g_hash_table_contains(((struct javascript_runtime *)runtime)->engines, context);
    naming->is_perishable |= is_read;
    return is_read;
}

static bool find_recipe(struct runtime *runtime, const struct context *context, struct recipe *recipe)
{
    const struct module *module = g_hash_table_lookup(((struct javascript_runtime *)runtime)->engines, context);
    if (module)
        *recipe = (struct recipe){RECIPE_V8, .v8 = v8_layout_of(module->backing, NULL)->recipe};
    return module;
}

static uint64_t identity_of(const struct reader *reader, uint64_t shared)
{
    return v8_identity(recipe_read_memory, reader->heap.memory, &reader->heap.layout->recipe, reader->salt, shared);
}

/* Once the process is gone, what was last seen at a pc has to do. */
static const struct known_code *code_at(const struct reader *reader, uint64_t pc, uint64_t reach)
{
    struct javascript_runtime *self = reader->self;
    struct known_code *known = memo_get(self->codes, trail_mix(reader->salt, pc));
    if (!known)
        memo_put(self->codes, trail_mix(reader->salt, pc), known = g_new0(struct known_code, 1));
    uint8_t byte;
    if (known->round == self->round || !memory_read(reader->heap.memory, pc, &byte, 1))
        return known;
    known->round = self->round;
    struct v8_code was = known->code;
    bool is_unchanged = was.header && v8_read_code(&reader->heap, was.header, &known->code) &&
                        known->code.positions == was.positions && known->code.deoptimization == was.deoptimization;
    if (!is_unchanged && !v8_find_code(&reader->heap, pc, reach, &known->code))
        known->code = (struct v8_code){0};
    known->shared = v8_code_function(&reader->heap, &known->code);
    return known;
}

static void place_in_code(struct spot *spot, uint64_t pc, const struct v8_code *code)
{
    spot->details[DETAIL_PC] = pc;
    spot->position = trail_mix(pc, code->positions);
}

/* The innermost frame has stored its offset only if it has made a call since, and otherwise has it in a register. */
static void place_in_bytecode(struct spot *spot, const struct walked *walked, uint64_t frame_pointer)
{
    uint64_t bytecode = memory_word(walked->stack, frame_pointer + FRAME_BYTECODE);
    uint64_t offset = memory_word(walked->stack, frame_pointer + FRAME_OFFSET);
    if ((uint32_t)offset || !(bytecode & 1))
        return;
    spot->details[DETAIL_BYTECODE] = bytecode;
    spot->position = (uint32_t)v8_small_integer(offset);
    const struct registers *registers = walked->registers;
    if (!spot->native && registers_know(registers, REGISTER_V8_OFFSET) &&
        registers->value[REGISTER_V8_BYTECODE] == bytecode && registers->value[REGISTER_V8_OFFSET] <= INT32_MAX)
        spot->position = registers->value[REGISTER_V8_OFFSET];
}

/* The step of a frame that has stored its function, or NULL. Frames are asked for from the innermost on. */
static const struct trail_step *step_of(const struct walked *walked, size_t index, size_t *next)
{
    uint64_t frame_pointer = walked->frames[index].frame_address - 2 * WORD;
    uint64_t sp = index ? walked->frames[index - 1].frame_address : walked->registers->value[REGISTER_SP];
    if (!walked->frames[index].frame_address || frame_pointer + V8_FRAME_FUNCTION < sp)
        return NULL;
    while (*next < walked->trail_length && walked->trail[*next].place < frame_pointer)
        ++*next;
    return *next < walked->trail_length && walked->trail[*next].place == frame_pointer ? &walked->trail[*next] : NULL;
}

/* Code without a frame, in its prologue or epilogue. Baseline code has no way to its function but the register. */
static bool find_frameless(const struct reader *reader, const struct walked *walked, const struct known_code *known,
                           struct spot *spot)
{
    const struct trail_step *first = walked->trail_length && !walked->trail->place ? walked->trail : NULL;
    if (known->code.kind == V8_REGEXP) {
        spot->identity = REGEXP;
        return true;
    }
    if (known->shared)
        spot->object = known->shared;
    else if (known->code.kind == V8_BASELINE && first && v8_is_code_of(&reader->heap, &known->code, first->object))
        spot->object = first->object;
    spot->identity = spot->object ? identity_of(reader, spot->object) : 0;
    return spot->object;
}

static void find_spots(struct runtime *runtime, const struct walked *walked, struct spots *spots)
{
    struct reader reader;
    if (!open_reader(runtime, walked->context, v8_salt(walked->context->pid, walked->registers->thread_pointer),
                     &reader))
        return;
    for (size_t i = 0, next = 0; i < walked->count; i++) {
        const struct unwind_frame *frame = &walked->frames[i];
        const struct module *owner = frame->owner;
        const struct trail_step *step = step_of(walked, i, &next);
        bool is_generated = owner && (owner->kind == MODULE_ANONYMOUS || owner->kind == MODULE_JIT);
        uint64_t pc = frame->pc - frame->is_return;
        struct spot spot = {runtime, i, is_generated, .details[DETAIL_SALT] = reader.salt};
        const struct known_code *known =
            is_generated ? code_at(&reader, pc, step ? LONGEST_FUNCTION : LONGEST_STUB) : NULL;
        if (step) {
            spot.identity = step->identity;
            spot.object = step->object;
        } else if (!known || !find_frameless(&reader, walked, known, &spot)) {
            continue;
        }
        if (known && known->code.kind >= V8_BASELINE)
            place_in_code(&spot, pc, &known->code);
        else if (step)
            place_in_bytecode(&spot, walked, step->place);
        spots_add(spots, spot);
    }
}

static const struct v8_script *script_at(const struct reader *reader, uint64_t address)
{
    uint64_t key = trail_mix(reader->salt, v8_field(&reader->heap, address, reader->heap.layout->recipe.script_id));
    struct v8_script *script = memo_get(reader->self->scripts, key);
    if (!script) {
        /* A source is read once, and would only push all else out of the cache. */
        script = v8_script_read(&(struct v8_heap){reader->heap.layout, &reader->self->live.memory}, address);
        memo_put(reader->self->scripts, key, script);
    }
    return script;
}

/* The collector may have moved the function since, and then only what is remembered of it can name it. */
static bool describe(const struct reader *reader, uint64_t identity, struct v8_place place, struct source_frame *frame)
{
    struct javascript_runtime *self = reader->self;
    struct function *function = memo_get(self->functions, identity);
    struct v8_function read;
    const struct v8_script *script = NULL;
    if (identity_of(reader, place.shared) == identity && v8_read_function(&reader->heap, place.shared, &read)) {
        script = read.script ? script_at(reader, read.script) : NULL;
        function = g_new(struct function, 1);
        *function =
            (struct function){read.name, script ? g_strdup(script->name) : NULL,
                              script && read.end ? v8_script_line(script, read.start) : 0, read.start, read.end};
        memo_put(self->functions, identity, function);
    }
    if (!function)
        return false;
    bool is_inside = script && place.position >= function->start && place.position <= function->end;
    *frame = (struct source_frame){
        g_string_chunk_insert(self->described_text, function->name),
        function->file ? g_string_chunk_insert(self->described_text, function->file) : NULL,
        is_inside ? v8_script_line(script, place.position) : function->first_line,
    };
    return true;
}

static size_t find_places(const struct reader *reader, const struct spot *spot, struct v8_place *places)
{
    const struct v8_heap *heap = &reader->heap;
    uint64_t pc = spot->details[DETAIL_PC], bytecode = spot->details[DETAIL_BYTECODE];
    const struct known_code *known = pc ? code_at(reader, pc, LONGEST_FUNCTION) : NULL;
    size_t count = known && known->shared && identity_of(reader, known->shared) == spot->identity
                       ? v8_code_places(heap, &known->code, pc, places)
                       : 0;
    if (count)
        return count;
    *places = (struct v8_place){spot->object, V8_NO_POSITION};
    if (known && known->code.kind == V8_BASELINE)
        places->position = v8_baseline_position(heap, v8_bytecode_sizes_of(reader->module->backing), &known->code, pc);
    else if (bytecode)
        places->position =
            v8_bytecode_position(heap, bytecode, (int64_t)spot->position + 1 - heap->layout->bytecode_start);
    return 1;
}

static void name_spot(struct runtime *runtime, const struct context *context, const struct spot *spot,
                      struct spot_names *names)
{
    static const struct source_frame regexp = {.function = "[regexp]"};
    struct reader reader;
    if (!open_reader(runtime, context, spot->details[DETAIL_SALT], &reader))
        return;
    if (spot->identity == REGEXP) {
        *names = (struct spot_names){reader.module, LANGUAGE_JAVASCRIPT, .frames = &regexp, .count = 1};
        return;
    }
    struct source_frame *frames = reader.self->described;
    struct v8_place places[V8_MAX_INLINED];
    size_t count = find_places(&reader, spot, places);
    *names =
        (struct spot_names){reader.module, LANGUAGE_JAVASCRIPT, spot->details[DETAIL_PC] ?: spot->object, frames, 0};
    g_string_chunk_clear(reader.self->described_text);
    for (size_t i = 0; i < count; i++) {
        if (!describe(&reader, i + 1 < count ? identity_of(&reader, places[i].shared) : spot->identity, places[i],
                      &frames[i]))
            return;
    }
    names->count = count;
}

static void destroy(struct runtime *runtime)
{
    struct javascript_runtime *self = (struct javascript_runtime *)runtime;
    g_hash_table_unref(self->engines);
    memo_destroy(self->functions);
    memo_destroy(self->scripts);
    memo_destroy(self->codes);
    cached_memory_deinit(&self->cached);
    g_string_chunk_free(self->described_text);
    g_free(self);
}

struct runtime *javascript_runtime_create(const struct runtime_setup *setup G_GNUC_UNUSED)
{
    struct javascript_runtime *self = g_new(struct javascript_runtime, 1);
    *self = (struct javascript_runtime){
        .runtime = {hear, end_round, .find_code = find_code, .find_naming = find_naming, .find_recipe = find_recipe,
                    .find_spots = find_spots, .name_spot = name_spot, .destroy = destroy},
        .engines = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)module_unref),
        .functions = memo_create(REMEMBERED_FUNCTIONS, function_destroy),
        .scripts = memo_create(REMEMBERED_SCRIPTS, (GDestroyNotify)v8_script_destroy),
        .codes = memo_create(REMEMBERED_PLACES, g_free),
        .cached = cached_memory_of(&self->live.memory),
        .round = 1,
        .described_text = g_string_chunk_new(1024),
    };
    return &self->runtime;
}
