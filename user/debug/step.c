#include "debug/step.h"

#include <inttypes.h>
#include <sys/syscall.h>

#include "debug/step_probes.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

/* What a judgement asks for next. */
enum move {
    MOVE_RUN = STEP_RUN,
    MOVE_DONE = STEP_DONE,
    MOVE_FAILED = STEP_FAILED,
    MOVE_ONE_INSTRUCTION,
};

struct step {
    enum move (*judge)(struct step *step, struct thread_stop *stop, GError **error);
    enum step_kind kind;
    struct step_probes probes;
    bool has_run, has_moved;
    uint64_t waits_at;  /* the instruction that the thread was released on and has yet to run; or 0 */
    uint64_t first_pc;  /* probed only until the thread has left it; or 0 */
    bool is_in_call;    /* the latest instruction was a call, or the stub that one led to */
    uint64_t goroutine; /* 0 outside Go */
    uint64_t height;    /* of the frame that is stepped in, or left */
    size_t nesting;     /* how many functions, inlined or not, that frame has at the line */
    const char *file;
    uint32_t line;
    uint64_t start, end; /* the code that is stepped through */
    GArray *goals;       /* uint64_t: addresses that end the step in any frame */
    struct code_place left_function;
    bool left_function_follows_abi;
};

static bool is_in_go(struct thread_stop *stop)
{
    struct code_place place;
    return thread_stop_place(stop, 0, &place) && binary_is_go(place.binary);
}

/* Greater for a caller than for its callee. Go moves stacks, so there the frames are counted. */
static uint64_t height_of(const struct step *step, struct thread_stop *stop, size_t frame)
{
    thread_stop_unwind(stop);
    if (step->goroutine)
        return UINT64_MAX - (stop->frame_count - frame);
    uint64_t address = stop->frames[frame].frame_address;
    return address ? address : stop->frame_registers[frame].value[REGISTER_SP] + CALL_FRAME_DISTANCE;
}

static size_t nesting_at(const struct code_place *place)
{
    size_t count;
    source_frames_at(place->binary, place->address, true, &count);
    return count;
}

static bool is_function_entry(const struct code_place *place)
{
    const struct symbol *symbol = binary_function_at(place->binary, place->address);
    return symbol && symbol->address == place->address && name_part_of(symbol->name) <= PART_CLONE;
}

static enum move run_if(bool ready)
{
    return ready ? MOVE_RUN : MOVE_FAILED;
}

static bool watch_return(struct step *step, struct thread_stop *stop, size_t frame, GError **error)
{
    thread_stop_unwind(stop);
    if (frame + 1 >= stop->frame_count)
        return fail(error, STATUS_FAILED_PRECONDITION, "the frame has no known caller to return to");
    return step_probes_watch(&step->probes, stop->frames[frame + 1].pc, error);
}

static bool add_goal(struct step *step, uint64_t address, GError **error)
{
    g_array_append_val(step->goals, address);
    return step_probes_watch(&step->probes, address, error);
}

static enum move judge_instruction(struct step *step, struct thread_stop *stop G_GNUC_UNUSED,
                                   GError **error G_GNUC_UNUSED)
{
    return step->has_moved ? MOVE_DONE : MOVE_ONE_INSTRUCTION;
}

static enum move judge_pass(struct step *step, struct thread_stop *stop, GError **error)
{
    return stop->is_ahead ? MOVE_DONE : judge_instruction(step, stop, error);
}

/* Ends at a goal, or when the frame has returned. */
static enum move judge_arrival(struct step *step, struct thread_stop *stop, GError **error G_GNUC_UNUSED)
{
    if (!step->has_moved)
        return MOVE_RUN;
    uint64_t pc = thread_stop_pc(stop), origin = step_probes_origin(&step->probes, pc);
    for (guint i = 0; i < step->goals->len; i++) {
        uint64_t goal = g_array_index(step->goals, uint64_t, i);
        if (goal == pc || goal == origin)
            return MOVE_DONE;
    }
    return step->kind != STEP_TO_ADDRESS && height_of(step, stop, 0) > step->height ? MOVE_DONE : MOVE_RUN;
}

static enum move go_through_range(struct step *step, struct thread_stop *stop, GError **error)
{
    struct instruction instruction;
    bool enters_calls = step->kind == STEP_INTO;
    if (!step_probes_decode(&step->probes, thread_stop_pc(stop), &instruction, error))
        return MOVE_FAILED;
    if (step_probes_must_observe(&step->probes, &instruction, enters_calls)) {
        step->is_in_call = instruction.flow == FLOW_CALL;
        return MOVE_ONE_INSTRUCTION;
    }
    return run_if(step_probes_watch_exits(&step->probes, step->start, step->end, enters_calls, error));
}

/* Stops where the arguments are in their places. */
static enum move enter_function(struct step *step, struct thread_stop *stop, const struct code_place *place,
                                GError **error)
{
    uint64_t body;
    if (!source_prologue_end(place->binary, place->address, &body) || body == place->address)
        return MOVE_DONE;
    step->judge = judge_arrival;
    step->height = height_of(step, stop, 0);
    return run_if(add_goal(step, body + place->bias, error) && watch_return(step, stop, 0, error));
}

static enum move judge_callee(struct step *step, struct thread_stop *stop, GError **error)
{
    struct code_place place;
    struct source_line line;
    struct instruction instruction;
    bool was_in_call = step->is_in_call;
    step->is_in_call = false;
    if (!was_in_call)
        return MOVE_RUN;
    bool is_in_file = step_probes_decode(&step->probes, thread_stop_pc(stop), &instruction, NULL) &&
                      code_place_at(stop->context, thread_stop_pc(stop), &place);
    if (is_in_file && is_function_entry(&place) && source_line_at(place.binary, place.address, &line))
        return enter_function(step, stop, &place, error);
    if (is_in_file && !binary_function_at(place.binary, place.address) &&
        (instruction.is_landing_pad || (instruction.flow == FLOW_JUMP && !instruction.is_direct))) {
        step->is_in_call = true;
        return MOVE_ONE_INSTRUCTION;
    }
    return run_if(watch_return(step, stop, 0, error));
}

/* A jump to another function: its return is this frame's. */
static enum move judge_tail_call(struct step *step, struct thread_stop *stop, GError **error)
{
    step->is_in_call = step->kind == STEP_INTO;
    if (step->is_in_call)
        return judge_callee(step, stop, error);
    step->judge = judge_arrival;
    return run_if(watch_return(step, stop, 0, error));
}

static void take_line(struct step *step, const struct code_place *place, const struct source_line *line)
{
    step->start = line->start + place->bias;
    step->end = line->end + place->bias;
    const struct symbol *function = binary_function_at(place->binary, place->address);
    if (step->kind == STEP_PAST_LINE && function)
        step->start = function->address + place->bias;
}

static enum move judge_line(struct step *step, struct thread_stop *stop, GError **error)
{
    uint64_t pc = thread_stop_pc(stop), height = height_of(step, stop, 0);
    if (height < step->height)
        return judge_callee(step, stop, error);
    bool has_returned = height > step->height;
    if (!has_returned && pc >= step->start && pc < step->end)
        return go_through_range(step, stop, error);

    struct code_place place, origin;
    struct source_line line, origin_line;
    bool has_place = code_place_at(stop->context, pc, &place);
    if (!has_place || !source_line_at(place.binary, place.address, &line))
        return has_returned || !has_place ? MOVE_DONE : judge_tail_call(step, stop, error);
    if (!has_returned && is_function_entry(&place))
        return judge_tail_call(step, stop, error);
    size_t nesting = nesting_at(&place);
    if (step->kind == STEP_OUT && (has_returned || nesting < step->nesting))
        return MOVE_DONE;
    if (has_returned)
        step->nesting = nesting;
    step->height = height;

    bool begins_statement =
        line.is_statement || (code_place_at(stop->context, step_probes_origin(&step->probes, pc), &origin) &&
                              source_line_at(origin.binary, origin.address, &origin_line) && origin_line.is_statement);
    bool is_new_line = line.line != step->line || g_strcmp0(line.file, step->file) != 0;
    bool is_stepped_over = step->kind == STEP_OUT || (step->kind != STEP_INTO && nesting > step->nesting);
    if (line.line != 0 && is_new_line && begins_statement && !is_stepped_over)
        return MOVE_DONE;
    if (has_returned) {
        step->file = line.file;
        step->line = line.line;
    }
    take_line(step, &place, &line);
    return go_through_range(step, stop, error);
}

static bool begin_out(struct step *step, struct thread_stop *stop, size_t frame, GError **error)
{
    step->judge = judge_arrival;
    step->height = height_of(step, stop, frame);
    struct code_place place;
    const struct symbol *function =
        thread_stop_place(stop, frame, &place) ? binary_function_at(place.binary, place.address) : NULL;
    if (function && step->kind == STEP_OUT && name_part_of(function->name) <= PART_CLONE) {
        step->left_function = (struct code_place){binary_ref(place.binary), function->address, place.bias};
        step->left_function_follows_abi = name_part_of(function->name) == PART_WHOLE;
    }
    return watch_return(step, stop, frame, error);
}

/* Without lines to go by, the function is the line. */
static bool begin_line(struct step *step, struct thread_stop *stop, GError **error)
{
    struct code_place place;
    struct source_line line;
    if (!thread_stop_place(stop, 0, &place) || !source_line_at(place.binary, place.address, &line))
        return begin_out(step, stop, 0, error);
    step->judge = judge_line;
    step->nesting = nesting_at(&place);
    step->file = line.file;
    step->line = line.line;
    take_line(step, &place, &line);
    return true;
}

/* An inlined function has no return, so its lines are stepped through until the thread is outside it. */
static bool begin_frame_out(struct step *step, struct thread_stop *stop, const struct step_request *request,
                            GError **error)
{
    struct code_place place;
    size_t nesting = thread_stop_place(stop, request->frame, &place) ? nesting_at(&place) : 1;
    if (request->inline_depth + 1 >= nesting)
        return begin_out(step, stop, request->frame, error);
    if (request->frame == 0 ? !begin_line(step, stop, error) : !watch_return(step, stop, request->frame - 1, error))
        return false;
    step->judge = judge_line;
    step->height = height_of(step, stop, request->frame);
    step->nesting = nesting - request->inline_depth;
    return true;
}

static bool begin_to_line(struct step *step, struct thread_stop *stop, const struct step_request *request,
                          GError **error)
{
    struct code_place place;
    struct source_line here;
    if (!thread_stop_place(stop, 0, &place) || !source_line_at(place.binary, place.address, &here))
        return fail(error, STATUS_FAILED_PRECONDITION, "there are no source lines here; build with -g");
    const char *file = request->file ? request->file : here.file;
    uint32_t actual;
    g_autoptr(GArray) addresses = source_line_addresses(place.binary, file, request->line, &actual);
    if (addresses->len == 0)
        return fail(error, STATUS_NOT_FOUND, "%s has no code for %s:%" PRIu32, binary_name(place.binary), file,
                    request->line);
    for (guint i = 0; i < addresses->len; i++)
        if (!add_goal(step, g_array_index(addresses, uint64_t, i) + place.bias, error))
            return false;
    step->judge = judge_arrival;
    watch_return(step, stop, 0, NULL);
    return true;
}

static bool begin(struct step *step, struct thread_stop *stop, const struct step_request *request, GError **error)
{
    if (request->kind == STEP_INSTRUCTION || request->kind == STEP_PASS) {
        step->judge = request->kind == STEP_PASS ? judge_pass : judge_instruction;
        return true;
    }
    step->goroutine = is_in_go(stop) ? stop->shown.value[REGISTER_GOROUTINE] : 0;
    step->height = height_of(step, stop, 0);
    switch (request->kind) {
    case STEP_OUT:
        return begin_frame_out(step, stop, request, error);
    case STEP_TO_ADDRESS:
        step->judge = judge_arrival;
        return add_goal(step, request->address, error);
    case STEP_TO_LINE:
        return begin_to_line(step, stop, request, error);
    default:
        return begin_line(step, stop, error);
    }
}

struct step *step_create(struct thread_stop *stop, const struct step_request *request, GError **error)
{
    struct step *step = g_new0(struct step, 1);
    step->kind = request->kind;
    step->goals = g_array_new(false, false, sizeof(uint64_t));
    step_probes_init(&step->probes, stop->tools.probes, stop->context,
                     (struct probe_request){.only_tid = stop->tid, .on_stop = request->on_stop, .user = request->user});
    if (!begin(step, stop, request, error))
        g_clear_pointer(&step, step_destroy);
    return step;
}

void step_destroy(struct step *step)
{
    step_probes_deinit(&step->probes);
    g_array_unref(step->goals);
    g_clear_pointer(&step->left_function.binary, binary_unref);
    g_free(step);
}

/* For an instruction that allows no probe of its own: the thread is caught wherever it goes next. */
static bool watch_successor(struct step *step, struct thread_stop *stop, const struct instruction *instruction,
                            GError **error)
{
    uint64_t target = instruction->address + instruction->length;
    if (instruction->flow == FLOW_SYSTEM_CALL && stop->shown.value[REGISTER_SYSTEM_CALL] == SYS_rt_sigreturn)
        return watch_return(step, stop, 0, error);
    bool is_known = instruction->flow == FLOW_NEXT || instruction->flow == FLOW_SYSTEM_CALL;
    if (instruction->flow == FLOW_RETURN)
        is_known = memory_read(&stop->memory, stop->shown.value[REGISTER_SP], &target, sizeof target);
    else if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_CALL)
        is_known = instruction->is_direct ? (target = instruction->target) != 0
                                          : thread_stop_indirect_target(stop, instruction, &target);
    if (!is_known)
        return fail(error, STATUS_UNAVAILABLE, "cannot step the instruction at 0x%" PRIx64 "; resume instead",
                    instruction->address);
    return step_probes_watch(&step->probes, target, error);
}

/* A probe on the pc runs the instruction, and stops the thread after it. */
static bool run_one_instruction(struct step *step, struct thread_stop *stop, GError **error)
{
    struct instruction instruction;
    if (!step_probes_decode(&step->probes, thread_stop_pc(stop), &instruction, error))
        return false;
    if (!stop->actual.in_system_call && (instruction.refusal || instruction.flow == FLOW_TRAP))
        return watch_successor(step, stop, &instruction, error);
    return step_probes_watch_known(&step->probes, instruction.address, error);
}

/* The step's first stop is then always where it began, so a later hit there is not taken for that one. */
static void watch_departure(struct step *step, const struct thread_stop *stop)
{
    struct instruction instruction;
    uint64_t pc = step->waits_at;
    if (pc && !step_probes_have(&step->probes, pc) && code_instruction_at(stop->context, pc, &instruction) &&
        !instruction.refusal && step_probes_watch(&step->probes, pc, NULL))
        step->first_pc = pc;
}

enum step_verdict step_judge(struct step *step, struct thread_stop *stop, GError **error)
{
    step_probes_remove(&step->probes, step->first_pc);
    step->first_pc = 0;
    /* Catching the thread on the instruction that it stood before is no progress, unless a system call has ended. */
    bool is_elsewhere = thread_stop_pc(stop) != step->waits_at;
    step->has_moved |= step->has_run && is_elsewhere;
    if (step->goroutine && step->goroutine != stop->shown.value[REGISTER_GOROUTINE])
        return STEP_RUN;
    enum move move;
    while ((move = step->judge(step, stop, error)) == MOVE_ONE_INSTRUCTION && stop->is_ahead) {
        thread_stop_advance(stop);
        step->has_moved = true;
    }
    if (move == MOVE_ONE_INSTRUCTION)
        move = run_if(run_one_instruction(step, stop, error));
    step->waits_at = stop->is_ahead || stop->actual.in_system_call ? 0 : thread_stop_pc(stop);
    if (move == MOVE_RUN && !step->has_run && !step->has_moved)
        watch_departure(step, stop);
    step->has_run = true;
    return (enum step_verdict)move;
}

const struct value *step_results(const struct step *step, struct thread_stop *stop, struct arena *arena, size_t *count)
{
    const struct code_place *left = &step->left_function;
    struct variables results = {0};
    if (left->binary)
        results = variables_at_return(left->binary, left->address, step->left_function_follows_abi, arena);
    uint64_t pc = thread_stop_pc(stop);
    *count = results.count;
    if (!results.count)
        return NULL;
    /* Instructions that ran after the return may have overwritten the result. */
    if (step_probes_origin(&step->probes, pc) != pc)
        return arena_new(arena, struct value, results.count);
    struct value_source source = {.registers = &stop->shown, .memory = &stop->memory, .bias = left->bias};
    return values_read(variables_moved(results, 0, CALL_FRAME_DISTANCE, arena), &source, arena);
}
