#include "runtime/python.h"

#include "base/log.h"
#include "base/memo.h"
#include "bpf/python_walk.h"
#include "kernel/record.h"
#include "proc/process_memory.h"
#include "runtime/modules.h"
#include "runtime/recipes.h"
#include "symbols/symbol_table.h"

/* In place of an identity: a trampoline of -X perf, whose name in the perf map would repeat the function's. */
#define TRAMPOLINE UINT64_C(2)

struct interpreter {
    struct module *module; /* with a reference */
    struct python_layout layout;
};

struct python_runtime {
    struct runtime runtime;
    GHashTable *interpreters; /* by struct context */
    struct memo *codes;       /* struct python_code, by identity */
    struct trail *scratch;
    struct source_frame described;
};

static void interpreter_destroy(void *interpreter)
{
    module_unref(((struct interpreter *)interpreter)->module);
    g_free(interpreter);
}

static const struct interpreter *interpreter_of(struct runtime *runtime, const struct context *context)
{
    return g_hash_table_lookup(((struct python_runtime *)runtime)->interpreters, context);
}

uint64_t python_address_of(const struct context *context, const struct module *interpreter, const char *name)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    struct symbol symbol;
    for (size_t i = 0; i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && module->backing && binary_is_program(module->backing) &&
            binary_find_symbol(module->backing, name, &symbol))
            return symbol.address + module->bias;
    }
    return binary_find_symbol(interpreter->backing, name, &symbol) ? symbol.address + interpreter->bias : 0;
}

bool python_find_in(const struct context *context, struct module **module, struct python_layout *layout)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        *module = mapped->pdata[i];
        const struct python_layout *found =
            (*module)->kind == MODULE_FILE && (*module)->backing ? python_layout_of((*module)->backing, NULL) : NULL;
        if (!found)
            continue;
        *layout = *found;
        layout->recipe.runtime = python_address_of(context, *module, "_PyRuntime");
        layout->recipe.code_type = python_address_of(context, *module, "PyCode_Type");
        return true;
    }
    return false;
}

static void adopt(struct python_runtime *self, struct context *context, struct interpreter interpreter)
{
    module_ref(interpreter.module);
    g_hash_table_insert(self->interpreters, context, g_memdup2(&interpreter, sizeof interpreter));
}

static void hear(struct runtime *runtime, const struct announcement *news)
{
    struct python_runtime *self = (struct python_runtime *)runtime;
    const struct interpreter *known =
        interpreter_of(runtime, news->kind == PROCESS_BEGAN ? news->parent : news->context);
    g_autoptr(GError) refusal = NULL;
    struct interpreter found;
    if (news->kind == PROCESS_BEGAN && known)
        adopt(self, news->context, *known);
    else if (news->kind == PROCESS_PROGRAM_ENDING ||
             (news->kind == PROCESS_UNMAPPED && known && known->module == news->module))
        g_hash_table_remove(self->interpreters, news->context);
    else if (news->kind == PROCESS_MAPPED && news->module->kind == MODULE_FILE && news->module->backing &&
             python_layout_of(news->module->backing, &refusal) &&
             python_find_in(news->context, &found.module, &found.layout))
        adopt(self, news->context, found);
    if (refusal)
        runtime_refuse(news->module, refusal->message);
}

static bool find_recipe(struct runtime *runtime, const struct context *context, struct recipe *recipe)
{
    const struct interpreter *interpreter = interpreter_of(runtime, context);
    if (interpreter)
        *recipe = (struct recipe){RECIPE_PYTHON, .python = interpreter->layout.recipe};
    return interpreter;
}

static void learn(struct runtime *runtime, const struct context *context, const struct record *record)
{
    const struct interpreter *interpreter = interpreter_of(runtime, context);
    struct memory_piece pieces[MAX_RECORD_COPIES];
    struct memory_snapshot sent = memory_snapshot_of(pieces, record_copies(record, pieces));
    struct python_code *code = interpreter ? python_code_read(&interpreter->layout, &sent.memory, record->frame) : NULL;
    if (code)
        memo_put(((struct python_runtime *)runtime)->codes, record->amount, code);
}

static bool is_evaluator(const struct interpreter *interpreter, const struct unwind_frame *frame)
{
    const struct module *module = interpreter->module;
    return module && frame->owner == module &&
           python_is_in_evaluator(module->backing, frame->pc - frame->is_return - module->bias);
}

static void add_step(struct runtime *runtime, const struct trail_step *step, size_t native, struct spots *spots)
{
    spots_add(spots, (struct spot){runtime, native, false, step->identity, step->position, .object = step->object});
}

/* What keeps the frames of 3.9 and 3.10 from matching their evaluators one to one. */
struct mismatch {
    size_t early_evaluators; /* the innermost may not have its frame yet, or any more */
    size_t resting_but_run;  /* a generator looks as if it rested while it is resumed, and under sys.settrace() */
    bool has_lost_callers;   /* 3.9 does not link a resting frame to its caller */
};

static struct mismatch find_mismatch(const struct interpreter *interpreter, const struct walked *walked, bool is_cut)
{
    size_t frames = walked->trail_length, evaluators = 0, resting = 0;
    bool has_lost_callers = frames && !is_cut && walked->trail[frames - 1].place == TRAIL_RESTING;
    if (!walked->is_whole || is_cut || has_lost_callers)
        return (struct mismatch){.has_lost_callers = has_lost_callers};
    for (size_t i = 0; i < walked->count; i++)
        evaluators += is_evaluator(interpreter, &walked->frames[i]);
    for (size_t i = 0; i < frames; i++)
        resting += walked->trail[i].place == TRAIL_RESTING;
    if (evaluators >= frames)
        return (struct mismatch){.early_evaluators = evaluators - frames, .resting_but_run = resting};
    return (struct mismatch){.resting_but_run = resting - MIN(resting, frames - evaluators)};
}

/* Up to 3.10 each frame has an evaluator of its own, except that of a generator which only passes a throw() on. */
static void pair_with_evaluators(struct runtime *runtime, const struct interpreter *interpreter,
                                 const struct walked *walked, struct spots *spots)
{
    struct mismatch left = find_mismatch(interpreter, walked, spots->is_cut);
    size_t step = 0, last = 0;
    for (size_t i = 0; i < walked->count; i++) {
        if (!is_evaluator(interpreter, &walked->frames[i]))
            continue;
        if (left.early_evaluators) {
            left.early_evaluators--;
            continue;
        }
        last = i;
        while (step < walked->trail_length && walked->trail[step].place == TRAIL_RESTING && !left.resting_but_run)
            add_step(runtime, &walked->trail[step++], i, spots);
        if (step < walked->trail_length) {
            left.resting_but_run -= walked->trail[step].place == TRAIL_RESTING;
            add_step(runtime, &walked->trail[step++], i, spots);
        } else if (left.has_lost_callers) {
            spots_add(spots, (struct spot){runtime, .native = i});
        }
    }
    while (step < walked->trail_length)
        add_step(runtime, &walked->trail[step++], walked->is_whole ? last : walked->count, spots);
}

/* The first frame from `start` on whose part of the stack has the place; or their count. */
static size_t frame_at(const struct walked *walked, size_t start, uint64_t place)
{
    for (size_t i = start; i < walked->count; i++) {
        uint64_t low = i ? walked->frames[i - 1].frame_address : walked->registers->value[REGISTER_SP] - STACK_RED_ZONE;
        if (place >= low && place < walked->frames[i].frame_address)
            return i;
    }
    return walked->count;
}

static void place_groups(struct runtime *runtime, const struct walked *walked, struct spots *spots)
{
    size_t native = 0, first = 0;
    for (size_t i = 0; i <= walked->trail_length; i++) {
        if (i < walked->trail_length && !walked->trail[i].place)
            continue;
        size_t found = i < walked->trail_length ? frame_at(walked, native, walked->trail[i].place) : walked->count;
        native = found < walked->count || !walked->is_whole ? found : native;
        for (; first < i; first++)
            add_step(runtime, &walked->trail[first], native, spots);
        first++;
    }
}

static bool is_trampoline(const struct unwind_frame *frame)
{
    const struct module *module = frame->owner;
    const struct jit_symbol *symbol =
        module && module->kind == MODULE_JIT ? jit_object_function_at(module->backing, frame->pc) : NULL;
    return symbol && g_str_has_prefix(symbol->name, "py::");
}

static void find_spots(struct runtime *runtime, const struct walked *walked, struct spots *spots)
{
    const struct interpreter *interpreter = interpreter_of(runtime, walked->context);
    if (!interpreter)
        return;
    if (walked->has_trail && interpreter->layout.recipe.minor_version < 11)
        pair_with_evaluators(runtime, interpreter, walked, spots);
    else if (walked->has_trail)
        place_groups(runtime, walked, spots);
    for (size_t i = 0; i < walked->count; i++) {
        const struct module *caller = i + 1 < walked->count ? walked->frames[i + 1].owner : interpreter->module;
        /* Without a trail, a trampoline of -X perf still names the frame. */
        bool is_named_otherwise = !caller || caller->kind != MODULE_FILE;
        if (!walked->has_trail && is_evaluator(interpreter, &walked->frames[i]) && !is_named_otherwise)
            spots_add(spots, (struct spot){runtime, .native = i});
        else if (walked->has_trail && is_trampoline(&walked->frames[i]))
            spots_add(spots, (struct spot){runtime, i, true, .identity = TRAMPOLINE});
    }
}

/* What was read counts only if the object is still the same afterwards. */
static const struct python_code *code_of(struct python_runtime *self, const struct interpreter *interpreter,
                                         const struct context *context, const struct spot *spot)
{
    struct python_code *code = memo_get(self->codes, spot->identity);
    if (code && code->file && python_code_line(code, interpreter->layout.recipe.minor_version, (int64_t)spot->position))
        return code;
    struct process_memory live = process_memory_while_stopped(context_live_thread(context));
    auto_ptr(python_code) read = python_code_read(&interpreter->layout, &live.memory, spot->object);
    trail_begin(self->scratch, context->pid, 0);
    if (read && python_identity(recipe_read_memory, &live.memory, &interpreter->layout.recipe, self->scratch,
                                spot->object) == spot->identity)
        memo_put(self->codes, spot->identity, code = g_steal_pointer(&read));
    return code;
}

static void name_spot(struct runtime *runtime, const struct context *context, const struct spot *spot,
                      struct spot_names *names)
{
    struct python_runtime *self = (struct python_runtime *)runtime;
    const struct interpreter *interpreter = interpreter_of(runtime, context);
    if (!interpreter)
        return;
    bool is_trampoline = spot->identity == TRAMPOLINE;
    const struct python_code *code =
        spot->identity && !is_trampoline ? code_of(self, interpreter, context, spot) : NULL;
    /* 3.13 puts a frame of its own under that of a constructor, and hides it. */
    if (code && !g_strcmp0(code->file, "__init__"))
        return;
    *names = (struct spot_names){interpreter->module, is_trampoline ? LANGUAGE_NONE : LANGUAGE_PYTHON, spot->object,
                                 &self->described, code || is_trampoline};
    if (is_trampoline)
        self->described = (struct source_frame){.function = "[trampoline]"};
    else if (code)
        self->described = (struct source_frame){
            code->name, code->file,
            python_code_line(code, interpreter->layout.recipe.minor_version, (int64_t)spot->position)};
}

static void destroy(struct runtime *runtime)
{
    struct python_runtime *self = (struct python_runtime *)runtime;
    g_hash_table_unref(self->interpreters);
    memo_destroy(self->codes);
    g_free(self->scratch);
    g_free(self);
}

struct runtime *python_runtime_create(const struct runtime_setup *setup G_GNUC_UNUSED)
{
    struct python_runtime *self = g_new(struct python_runtime, 1);
    *self = (struct python_runtime){
        .runtime = {hear, .find_recipe = find_recipe, .learn = learn, .find_spots = find_spots, .name_spot = name_spot,
                    .destroy = destroy},
        .interpreters = g_hash_table_new_full(NULL, NULL, NULL, interpreter_destroy),
        .codes = memo_create(MAX_SENT_OBJECTS, (GDestroyNotify)python_code_destroy),
        .scratch = g_new(struct trail, 1),
    };
    return &self->runtime;
}
