#include "attach/trapped_places.h"
#include "base/cached_memory.h"
#include "base/log.h"
#include "kernel/counters.h"
#include "managed/cpython_objects.h"
#include "proc/process_memory.h"
#include "runtime/python.h"
#include "symbols/symbol_table.h"

#define MODULE_RUNNER "PyEval_EvalCode"

enum {
    FIRST_WITH_JIT = 13,
};

/* A process that has a CPython. */
struct interpreter {
    struct context *context;
    struct module *module; /* with a reference */
    struct python_heap heap;
    struct uprobes *gate; /* while a function that is not defined yet is waited for; or NULL */
    GHashTable *settled;  /* struct probe -> its struct function; or NULL, for one that has been refused */
    bool has_run_unseen;  /* nothing held it when it began, and it has not been at the gate since */
};

/* Another object can take a freed one's address. */
struct function {
    uint64_t code, name;
};

struct python_provider {
    struct provider provider;
    struct trap_provider_setup setup;
    GPtrArray *probes;
    GHashTable *interpreters; /* by struct context */
    struct trapped_places *places;
};

struct parameters_of {
    const struct python_heap *heap;
    uint64_t code;
};

static void interpreter_destroy(void *pointer)
{
    struct interpreter *interpreter = pointer;
    g_clear_pointer(&interpreter->gate, uprobes_detach);
    g_hash_table_unref(interpreter->settled);
    module_unref(interpreter->module);
    g_free(interpreter);
}

static struct interpreter *interpreter_of(struct python_provider *self, struct context *context)
{
    struct interpreter *known = g_hash_table_lookup(self->interpreters, context), found = {.context = context};
    if (known || !python_find_in(context, &found.module, &found.heap.layout))
        return known;
    struct python_heap *heap = &found.heap;
    const struct {
        const char *name;
        uint64_t *address;
    } objects[] = {{"PyType_Type", &heap->type_type},      {"PyModule_Type", &heap->module_type},
                   {"PyDict_Type", &heap->dict_type},      {"PyLong_Type", &heap->long_type},
                   {"PyBool_Type", &heap->bool_type},      {"PyFloat_Type", &heap->float_type},
                   {"PyUnicode_Type", &heap->string_type}, {"_Py_NoneStruct", &heap->none}};
    for (size_t i = 0; i < G_N_ELEMENTS(objects); i++)
        *objects[i].address = python_address_of(context, found.module, objects[i].name);
    module_ref(found.module);
    found.settled = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_hash_table_insert(self->interpreters, context, known = g_memdup2(&found, sizeof found));
    return known;
}

/* What it compiles reads no bytecode. A build that has one leaves it off, unless the environment says otherwise. */
static bool may_compile(const struct interpreter *interpreter)
{
    if (interpreter->heap.layout.recipe.minor_version < FIRST_WITH_JIT)
        return false;
    g_autofree char *setting = proc_environment_value(context_live_thread(interpreter->context), "PYTHON_JIT");
    return setting && *setting && *setting != '0';
}

static struct variables make_parameters(void *user, struct arena *arena)
{
    return python_parameters(((struct parameters_of *)user)->heap, ((struct parameters_of *)user)->code, arena);
}

static bool arm_code(struct python_provider *self, struct interpreter *interpreter, struct probe *probe, uint64_t code,
                     GError **error)
{
    struct trap_request request = {.size = 1, .takes_reads = true, .site = {.kind = HARDWARE_PYTHON, .object = code}};
    bool is_exact =
        may_compile(interpreter)
            ? fail(error, STATUS_FAILED_PRECONDITION, "PYTHON_JIT is set, and compiled code passes no probe")
            : python_find_first_operand(&interpreter->heap, code, &request.address, error);
    if (!is_exact) {
        g_prefix_error(error, "cannot count the calls of '%s' exactly: ", probe->spec->text);
        return false;
    }
    struct trapped_place place = {probe,
                                  interpreter->context,
                                  interpreter->module,
                                  {.name = probe->spec->name},
                                  &request,
                                  1,
                                  make_parameters,
                                  &(struct parameters_of){&interpreter->heap, code}};
    return trapped_places_add(self->places, &place, error);
}

static uint64_t name_of(const struct interpreter *interpreter, uint64_t code)
{
    const struct python_heap *heap = &interpreter->heap;
    bool is_code = memory_word(heap->memory, code + heap->layout.recipe.header_size - sizeof(uint64_t)) ==
                   heap->layout.recipe.code_type;
    return is_code ? memory_word(heap->memory, code + heap->layout.recipe.code_name) : 0;
}

static void refuse(struct interpreter *interpreter, struct probe *probe, GError *error)
{
    g_hash_table_insert(interpreter->settled, probe, NULL);
    probe_note_refusal(probe, error);
}

static void arm(struct python_provider *self, struct interpreter *interpreter, struct probe *probe, const GArray *codes)
{
    GError *error = NULL;
    uint64_t code = 0;
    for (size_t i = 0; i < codes->len && !error; i++)
        arm_code(self, interpreter, probe, code = g_array_index(codes, uint64_t, i), &error);
    if (error) {
        trapped_places_remove(self->places, probe, interpreter->context);
        refuse(interpreter, probe, error);
        return;
    }
    struct function function = {code, name_of(interpreter, code)};
    g_hash_table_insert(interpreter->settled, probe, g_memdup2(&function, sizeof function));
}

/* Only a process that snag has seen start waits at the gate, since no other is known to be still importing. */
static bool may_wait_at_gate(const struct python_provider *self, const struct interpreter *interpreter)
{
    return launcher_pid(self->setup.launcher) || tracked_of(interpreter->context)->was_seen_starting;
}

static void attach_gate(struct python_provider *self, struct interpreter *interpreter)
{
    struct binary *binary = interpreter->module->backing;
    struct symbol runner;
    auto_ptr(plan) plan = binary_find_symbol(binary, MODULE_RUNNER, &runner)
                              ? plan_address(binary, runner.address, MODULE_RUNNER, NULL)
                              : NULL;
    if (!plan)
        return;
    struct uprobe_point point = {g_array_index(plan->sites, struct site, 0).offset, .cookie = GATE_IN_PYTHON};
    struct uprobes_request request = {binary, &point, 1, PROGRAM_GATE, .pid = interpreter->context->pid};
    copy_guard_learn(self->setup.copy_guard, &request);
    debuggers_watch(self->setup.debuggers, request.pid);
    interpreter->gate = uprobes_attach(self->setup.uprobes, &request, NULL);
}

static void review_gate(struct python_provider *self, struct interpreter *interpreter)
{
    bool is_needed = g_hash_table_size(interpreter->settled) < self->probes->len && may_wait_at_gate(self, interpreter);
    if (!is_needed)
        g_clear_pointer(&interpreter->gate, uprobes_detach);
    else if (!interpreter->gate)
        attach_gate(self, interpreter);
    const GPtrArray *mapped = tracked_of(interpreter->context)->mapped;
    for (size_t i = 0; interpreter->gate && i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && module->backing)
            copy_guard_cover(self->setup.copy_guard, interpreter->context->pid, module->backing);
    }
}

static void say_late(struct python_provider *self, size_t times)
{
    tally_trouble(self->setup.tallies, "times a py: probe was armed late, and may lack calls", times);
}

static void find_defined(struct python_provider *self, struct interpreter *interpreter, struct probe *probe,
                         bool is_first)
{
    g_autoptr(GArray) codes = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GError) error = NULL;
    if (python_find_function(&interpreter->heap, probe->spec->name, codes, &error)) {
        arm(self, interpreter, probe, codes);
        say_late(self, !is_first);
    } else if (error->code != STATUS_NOT_FOUND) {
        refuse(interpreter, probe, g_steal_pointer(&error));
    } else if (is_first && !probe->request.may_wait && !self->setup.is_for_everyone &&
               !may_wait_at_gate(self, interpreter) && registry_context_count(self->setup.registry) == 1) {
        error->code = STATUS_INVALID_ARGUMENT;
        refuse(interpreter, probe, g_steal_pointer(&error));
    }
}

/* A function that was defined anew is found again. */
static void check_settled(struct python_provider *self, struct interpreter *interpreter, struct probe *probe)
{
    const struct function *function = g_hash_table_lookup(interpreter->settled, probe);
    if (!function || name_of(interpreter, function->code) == function->name)
        return;
    trapped_places_remove(self->places, probe, interpreter->context);
    g_hash_table_remove(interpreter->settled, probe);
}

/* `script` is the request of a thread at the gate, or NULL. */
static void resolve(struct python_provider *self, struct context *context, bool is_first, const struct request *script)
{
    struct interpreter *interpreter = self->probes->len ? interpreter_of(self, context) : NULL;
    if (!interpreter)
        return;
    struct process_memory live = process_memory_while_stopped(context_live_thread(context));
    auto_cached_memory cached = cached_memory_of(&live.memory);
    interpreter->heap.memory = &cached.memory;
    for (size_t i = 0; i < self->probes->len; i++) {
        struct probe *probe = self->probes->pdata[i];
        g_autoptr(GArray) codes = g_array_new(false, false, sizeof(uint64_t));
        check_settled(self, interpreter, probe);
        if (!g_hash_table_contains(interpreter->settled, probe) && (!script || interpreter->has_run_unseen))
            find_defined(self, interpreter, probe, is_first);
        if (!g_hash_table_contains(interpreter->settled, probe) && script)
            python_find_in_script(&interpreter->heap, probe->spec->name, script->range.start, script->range.size,
                                  codes);
        if (codes->len && codes->len <= HARDWARE_BREAKPOINT_SLOTS)
            arm(self, interpreter, probe, codes);
    }
    interpreter->heap.memory = NULL;
    interpreter->has_run_unseen &= !script;
    review_gate(self, interpreter);
}

static bool accepts(const struct probe *probe)
{
    return probe->spec && probe->spec->kind == PROBE_PYTHON;
}

static bool attach(struct provider *provider, struct probe *probe, GError **error)
{
    struct python_provider *self = (struct python_provider *)provider;
    if (!strchr(probe->spec->name, '.') || strpbrk(probe->spec->name, "*?[:"))
        return fail(error, STATUS_USAGE, "'%s': write py:MODULE.FUNCTION or py:MODULE.CLASS.METHOD, without a glob",
                    probe->spec->text);
    if (!trapped_places_check(&self->setup, probe, error))
        return false;
    g_ptr_array_add(self->probes, probe);
    g_autoptr(GPtrArray) contexts = registry_contexts(self->setup.registry);
    for (size_t i = 0; i < contexts->len; i++)
        resolve(self, contexts->pdata[i], true, NULL);
    return true;
}

static void detach(struct provider *provider, struct probe *probe)
{
    struct python_provider *self = (struct python_provider *)provider;
    g_ptr_array_remove(self->probes, probe);
    trapped_places_remove(self->places, probe, NULL);
    g_autoptr(GList) all = g_hash_table_get_values(self->interpreters);
    for (GList *link = all; link; link = link->next) {
        g_hash_table_remove(((struct interpreter *)link->data)->settled, probe);
        review_gate(self, link->data);
    }
}

static bool can_still_match(const struct provider *provider, const struct probe *probe)
{
    const struct python_provider *self = (const struct python_provider *)provider;
    return probe->request.may_wait || self->setup.is_for_everyone || launcher_pid(self->setup.launcher) ||
           g_hash_table_size(self->interpreters);
}

static void note_missed(struct python_provider *self, const struct interpreter *interpreter)
{
    bool has_any_run_unheld = counter_value(kernel_state(self->setup.kernel), COUNTER_PYTHON_UNHELD);
    for (size_t i = 0; i < self->probes->len; i++) {
        struct probe *probe = self->probes->pdata[i];
        bool is_missed = !g_hash_table_contains(interpreter->settled, probe);
        probe->has_missed_process |= is_missed && (interpreter->has_run_unseen || has_any_run_unheld);
        say_late(self, is_missed && interpreter->has_run_unseen);
    }
}

static void hear(struct provider *provider, const struct announcement *news)
{
    struct python_provider *self = (struct python_provider *)provider;
    struct interpreter *interpreter = g_hash_table_lookup(self->interpreters, news->context);
    if (news->kind == PROCESS_PROGRAM_ENDING) {
        if (interpreter)
            note_missed(self, interpreter);
        trapped_places_remove(self->places, NULL, news->context);
        g_hash_table_remove(self->interpreters, news->context);
    } else if (news->kind == PROCESS_ASKS && news->request->kind == REQUEST_SCRIPT) {
        resolve(self, news->context, false, news->request);
    } else if (news->kind == PROCESS_BEGAN || (news->kind == PROCESS_MAPPED && !interpreter)) {
        resolve(self, news->context, false, NULL);
        interpreter = g_hash_table_lookup(self->interpreters, news->context);
        if (interpreter)
            interpreter->has_run_unseen |= loader_gates_come_late(self->setup.gates, news, self->setup.is_wide);
    }
}

static void upkeep(struct provider *provider)
{
    struct python_provider *self = (struct python_provider *)provider;
    g_autoptr(GList) contexts = g_hash_table_get_keys(self->interpreters);
    for (GList *link = contexts; link; link = link->next)
        resolve(self, link->data, false, NULL);
}

static void destroy(struct provider *provider)
{
    struct python_provider *self = (struct python_provider *)provider;
    trapped_places_destroy(self->places);
    g_hash_table_unref(self->interpreters);
    g_ptr_array_unref(self->probes);
    g_free(self);
}

struct provider *python_provider_create(const struct trap_provider_setup *setup)
{
    struct python_provider *self = g_new(struct python_provider, 1);
    *self = (struct python_provider){{accepts, attach, detach, can_still_match, hear, upkeep, destroy},
                                     *setup,
                                     g_ptr_array_new(),
                                     g_hash_table_new_full(NULL, NULL, NULL, interpreter_destroy),
                                     trapped_places_create(&self->setup)};
    return &self->provider;
}
