#include "runtime/java.h"

#include "base/clock.h"
#include "managed/hotspot.h"
#include "proc/process_memory.h"
#include "symbols/symbol_table.h"

struct jvm {
    struct stepper stepper; /* first, so that a pointer to one is a pointer to the other */
    struct module *module;  /* with a reference */
    struct process_memory memory;
    struct hotspot *vm; /* NULL until it is needed */
    uint64_t tried_ns;
    bool is_refused;
};

struct java_runtime {
    struct runtime runtime;
    GHashTable *jvms; /* by struct context */
    uint64_t now_ns;
};

static void jvm_destroy(void *pointer)
{
    struct jvm *jvm = pointer;
    g_clear_pointer(&jvm->vm, hotspot_close);
    module_unref(jvm->module);
    g_free(jvm);
}

static uint64_t find_symbol(void *module, const char *name)
{
    struct symbol symbol;
    return binary_find_symbol(((struct module *)module)->backing, name, &symbol)
               ? symbol.address + ((struct module *)module)->bias
               : 0;
}

/* NULL for a context without one that can be read. */
static struct jvm *jvm_of(struct runtime *runtime, const struct context *context)
{
    struct java_runtime *self = (struct java_runtime *)runtime;
    struct jvm *jvm = g_hash_table_lookup(self->jvms, context);
    if (!jvm || jvm->is_refused)
        return NULL;
    jvm->memory = process_memory_of(context_live_thread(context));
    if (!jvm->vm && jvm->tried_ns != self->now_ns) {
        g_autoptr(GError) error = NULL;
        jvm->tried_ns = self->now_ns;
        jvm->vm = hotspot_open(&jvm->memory.memory, find_symbol, jvm->module, context->id, &error);
        jvm->is_refused = error && error->code != STATUS_UNAVAILABLE;
        if (jvm->is_refused)
            runtime_refuse(jvm->module, error->message);
    }
    if (jvm->vm)
        hotspot_note_time(jvm->vm, self->now_ns);
    return jvm->vm ? jvm : NULL;
}

static bool step(struct stepper *stepper, struct frame_step *frame)
{
    return hotspot_step(((struct jvm *)stepper)->vm, frame);
}

/* The answer is kept, since many processes map each file, and a search takes long. */
static bool is_jvm(struct module *module)
{
    static const char key, yes, no;
    if (!binary_attachment(module->backing, &key))
        binary_attach(module->backing, &key, (void *)(find_symbol(module, "gHotSpotVMStructs") ? &yes : &no), NULL);
    return binary_attachment(module->backing, &key) == &yes;
}

static void hear(struct runtime *runtime, const struct announcement *news)
{
    struct java_runtime *self = (struct java_runtime *)runtime;
    if (news->kind == PROCESS_PROGRAM_ENDING) {
        g_hash_table_remove(self->jvms, news->context);
    } else if (news->kind == PROCESS_MAPPED && news->module->kind == MODULE_FILE && news->module->backing &&
               is_jvm(news->module)) {
        struct jvm *jvm = g_new(struct jvm, 1);
        *jvm = (struct jvm){{step}, .module = module_ref(news->module)};
        g_hash_table_insert(self->jvms, news->context, jvm);
    }
}

static void note_time(struct runtime *runtime, bool is_last G_GNUC_UNUSED)
{
    ((struct java_runtime *)runtime)->now_ns = clock_now_ns();
}

static void find_code(struct runtime *runtime, const struct context *context, uint64_t address,
                      struct unwind_code *code)
{
    struct jvm *jvm = code->is_generated ? jvm_of(runtime, context) : NULL;
    uint64_t start, end;
    if (!jvm || !hotspot_find_heap(jvm->vm, address, &start, &end))
        return;
    code->stepper = &jvm->stepper;
    code->start = MAX(code->start, start);
    code->end = MIN(code->end, end);
}

/* Its perf map could tell no more. */
static bool find_naming(struct runtime *runtime, const struct context *context, struct naming *naming)
{
    const struct jvm *jvm = g_hash_table_lookup(((struct java_runtime *)runtime)->jvms, context);
    if (jvm && !jvm->is_refused)
        *naming = (struct naming){.is_perishable = true};
    return jvm;
}

static void find_spots(struct runtime *runtime, const struct walked *walked, struct spots *spots)
{
    struct jvm *jvm = g_hash_table_lookup(((struct java_runtime *)runtime)->jvms, walked->context);
    for (size_t i = 0; jvm && jvm->vm && i < walked->count; i++) {
        const struct unwind_frame *frame = &walked->frames[i];
        if (frame->stepper == &jvm->stepper)
            spots_add(spots, (struct spot){runtime, i, true, hotspot_identity(jvm->vm, frame), frame->position,
                                           frame->object, .details = {frame->pc - frame->is_return}});
    }
}

static void name_spot(struct runtime *runtime, const struct context *context, const struct spot *spot,
                      struct spot_names *names)
{
    struct jvm *jvm = jvm_of(runtime, context);
    struct unwind_frame frame = {.pc = spot->details[0], .object = spot->object, .position = spot->position};
    bool is_java = true;
    if (!jvm)
        return;
    *names = (struct spot_names){jvm->module, .address = spot->details[0]};
    if (spot->identity && spot->identity == hotspot_identity(jvm->vm, &frame))
        names->frames = hotspot_describe(jvm->vm, &frame, &names->count, &is_java);
    names->language = is_java ? LANGUAGE_JAVA : LANGUAGE_NONE;
}

static void destroy(struct runtime *runtime)
{
    g_hash_table_unref(((struct java_runtime *)runtime)->jvms);
    g_free(runtime);
}

struct runtime *java_runtime_create(const struct runtime_setup *setup G_GNUC_UNUSED)
{
    struct java_runtime *self = g_new(struct java_runtime, 1);
    *self = (struct java_runtime){
        .runtime = {hear, note_time, .find_code = find_code, .find_naming = find_naming, .find_spots = find_spots,
                    .name_spot = name_spot, .destroy = destroy},
        .jvms = g_hash_table_new_full(NULL, NULL, NULL, jvm_destroy),
        .now_ns = clock_now_ns(),
    };
    return &self->runtime;
}
