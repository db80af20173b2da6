/* The maps' values and the rings' records: all that the BPF programs and the engine share. */
#pragma once

#include "bpf/goroutine.h"
#include "bpf/group_table.h"
#include "bpf/hold_table.h"
#include "bpf/interpreter.h"
#include "bpf/signal_facts.h"
#include "bpf/trail.h"

enum {
    MAX_PROBES = 4096,
    MAX_SITES = 1 << 17,
    HOT_SITES = 4096, /* sites below this index count on each CPU apart, so that CPUs share no write */
    MAX_CODE_OPS = 1 << 18,
    MAX_KNOWN_LANDINGS = 16384,
    PASS_PERIOD = 64,
    MAX_BLOCKS = 1 << 21,
    MAX_TARGETS = 1 << 16,
    MAX_CGROUPS = 8,
    MAX_CGROUP_DEPTH = 24, /* of a target below the root; the cgroups inside it may be deeper */
    MAX_OPEN_CALLS = 1 << 16,
    MAX_LAYOUTS = 1 << 14,
    MAX_SENT_OBJECTS = 1 << 14,
    TRAIL_SLOTS = 3,
    QUICK_KEY_PARTS = 2,
    MAX_HARDWARE_SITES = 4096,
    MAX_KERNEL_FRAMES = 127,
    MAX_STACK_BYTES = 1 << 20,
    MAX_SETTLED_FILES = 8192,
    MAX_TRAP_MARKS = 4 * MAX_SITES,
    MAX_SEARCHED_RANGES = 4096,
    EXIT_SIGNAL_MASK = 0x7f,
};

/* Keys of the `targets` map are process ids, or thread ids with this bit. All ids are of snag's PID namespace. */
#define TARGET_THREAD_KEY 0x80000000U

enum target_flags {
    TARGET_WHOLE = 1 << 0,  /* every thread; otherwise those that have keys of their own */
    TARGET_FOLLOW = 1 << 1, /* its children become targets as they are forked */
};

/*
 * The low half of a uprobe's cookie is a site's index, and index 0 is never a site. The high half is 0, a rank or a
 * union emulation. Ranks number the several perf events that serve one site in a process whose main thread has exited:
 * see repeats_last_hit().
 */
#define COOKIE_RANK_SHIFT 32
#define COOKIE_RANK(cookie) ((cookie) >> 62 ? 0 : (__u32)((cookie) >> COOKIE_RANK_SHIFT))

enum site_role {
    SITE_ENTRY,
    SITE_EXIT,        /* a return instruction, or a uretprobe */
    SITE_TAIL_CALL,   /* a jump out of the function, whose call then ends at a landing: see landings.h */
    SITE_TAIL_FOLLOW, /* a jump to a function whose exits are sites of this one */
    SITE_REENTRY,     /* a jump back to an entry, whose next hit is then no new call */
    SITE_LANDING,
    SITE_CANCEL, /* on a path that reaches a landing without returning from the call */
};

enum site_flags {
    SITE_TRACKS_CALL = 1 << 0,  /* an entry that its exits look for */
    SITE_DEFERS_CALL = 1 << 1,  /* the exit's condition decides whether the call is reported */
    SITE_AFTER_FOLLOW = 1 << 2, /* an exit of another function: it counts only after SITE_TAIL_FOLLOW */
    SITE_GO_STACK = 1 << 3,     /* the stack moves, so a frame is a goroutine and a depth */
    SITE_AFTER_RETURN = 1 << 4, /* a uretprobe: the thread is already back in the caller */
    SITE_MAY_REPEAT = 1 << 5,   /* an entry that a SITE_REENTRY leads to */
    SITE_MAY_FAULT = 1 << 6,    /* its instruction may fault and be run again: see retries.h */
    SITE_HAS_GROUPS = 1 << 7,   /* its calls are added up by key: at their end if it tracks them */
    SITE_HAS_AMOUNT = 1 << 8,   /* a value is added up with them */
    SITE_SIGNED_AMOUNT = 1 << 9,
    SITE_BEGINS_SPAN = 1 << 10,  /* an entry that tracks its calls until a SITE_ENDS_SPAN, and not until they return */
    SITE_ENDS_SPAN = 1 << 11,    /* an entry that acts as an exit */
    SITE_BY_THREAD = 1 << 12,    /* a system call's: a call is known by its thread, and not by its frame */
    SITE_MAY_FAIL = 1 << 13,     /* a system call's exit, whose result may be an error number */
    SITE_COUNTS_WASTE = 1 << 14, /* its `hits` are those that ended no call */
    SITE_HAS_NO_LANDING = 1 << 15, /* a jump in Go code, or one after which the same function begins anew */
    SITE_MAY_LAND = 1 << 16,       /* an entry whose calls may end at landings, as enum return_watch says */
};

enum probe_action {
    ACTION_NONE, /* a probe that has been removed, or is not active yet */
    ACTION_COUNT,
    ACTION_HISTOGRAM,
    ACTION_REPORT,
    ACTION_STOP,
    ACTION_HEAP,
};

/* A range of the `code` map. */
struct code_range {
    __u32 start : 19, length : 13;
};

/*
 * A part of a key, or an amount, for quick_keys.h: a register without its top `unused_bits`, or the string that it
 * points to.
 */
struct quick_part {
    __u8 number : 5, is_used : 1, is_signed : 1, is_text : 1;
    __u8 unused_bits;
};

/* The values of the `sites` map. */
struct site_entry {
    __u64 hits;
    __u32 function; /* the same for an entry and its exits */
    __u32 role : 8, flags : 24;
    __s32 frame_distance; /* from the stack pointer here to the function's canonical frame address */
    /* From here to the return address, at a landing or a SITE_CANCEL; from here to the entry, at an exit. */
    __s32 return_distance;
    struct code_range guard, condition, weight, fetch, match, tally;
    struct code_range saves, exit_condition, exit_fetch; /* an entry's, for the end of its calls */
    __u16 probe;
    struct quick_part quick_key[QUICK_KEY_PARTS], quick_amount; /* what `tally` does, for the program `group` */
};

/* What all the sites of one probe share. */
struct probe_entry {
    __u64 fired;   /* kept only while measures_rates is set */
    __u64 matched; /* kept only when `every` is above 1 */
    __u32 every;
    __u32 only_tid;
    __u16 action;
    __u16 wants_stack;
    __u8 only_pursued;     /* it is for the threads in the `pursued_threads` map */
    __u8 has_no_followers; /* its sites with SITE_AFTER_FOLLOW have gone, so each jump awaits a landing */
    __u16 is_too_frequent; /* set by the watchdog, which has lifted its uprobes */
};

/* A bit in call_key.function: the key is not that of a call, but of the mark that a SITE_REENTRY has left. */
#define CALL_KEY_REENTRY 0x80000000U
/* The value of call_key.function for a span. */
#define CALL_KEY_SPAN 0x40000000U

/* Where a function's returns are probed. */
enum return_watch {
    WATCH_EXITS,    /* at its `ret`s, and at its jumps to other functions */
    WATCH_BOTH,     /* each new caller is also given a landing, but does not wait for it */
    WATCH_LANDINGS, /* its `ret`s have no probes, so a new caller waits for its landing */
};

/* A value of the `landings` map is the distance from the return address onward to the probe, or one of these. */
#define LANDING_ASKED_FOR 0xfffffffeU
#define LANDING_REFUSED 0xffffffffU

struct landing_key {
    __u64 address, exec_count;
    __u32 pid, site;
};

/*
 * The slots of vm_saved in a call of an allocator. Bytecode fills the first three at the entry, and release_block() the
 * rest.
 */
enum heap_slot {
    HEAP_SIZE,
    HEAP_OLD_BLOCK,
    HEAP_PLACE, /* an allocator whose result is an error number stores the block's address here */
    HEAP_OLD_TIME,
    HEAP_OLD_WEIGHT,
    HEAP_ENTRY_PC, /* names the allocator in a stack that is taken at a landing */
};

struct block_key {
    __u64 address, pid;
};

struct block {
    __u64 time_ns; /* that of its RECORD_BLOCK */
    __u64 weight;
};

/* Keys of the `event_sites` map: system calls by their numbers, then signals after the fatal one, then tracepoints. */
enum {
    MAX_SYSTEM_CALLS = 512,
    SYSTEM_CALL_ARGUMENTS = 6,
    MAX_ERROR_NUMBER = 4095,
    FIRST_SIGNAL_EVENT = MAX_SYSTEM_CALLS,
    FIRST_TRACEPOINT_EVENT = FIRST_SIGNAL_EVENT + SIGNAL_COUNT + 1,
    MAX_TRACEPOINTS = 256,
    MAX_EVENTS = FIRST_TRACEPOINT_EVENT + MAX_TRACEPOINTS,
    MAX_SITES_OF_EVENT = 8,
};

struct event_sites {
    __u8 count;
    __u8 texts; /* a bit for each argument that is a string, if any site may read one */
    __u8 never_returns, wants_stack;
    __u32 timing_probe; /* the serial of a system call's one probe, if that only times it; else 0 */
    struct {
        __u32 entry, exit; /* 0 for none */
    } sites[MAX_SITES_OF_EVENT];
};

struct call_key {
    __u64 frame;
    __u64 goroutine;
    __u32 pid;
    __u32 function;
};

/* The values of the `open_calls` map. Those of `deferred_calls`, which are records, also begin with their time. */
struct open_call {
    __u64 start_ns;
    __u32 site, followed;
    __u64 return_address;
    struct vm_saved saved;
};

/*
 * Identifies an address space in the `bindings` and `recipes` maps. A fork keeps both addresses, so a child finds its
 * parent's entries before snag has heard of it.
 */
struct layout_key {
    __u64 stack_start, code_end;
};

enum record_kind {
    RECORD_CALL,
    RECORD_RETURN,
    RECORD_TAIL_CALL,
    RECORD_TIMER,
    RECORD_SWITCH_OUT,
    RECORD_SWITCH_IN,
    RECORD_HOLD,        /* on the control ring: the thread waits in BPF for the tracer */
    RECORD_THREAD_EXIT, /* only ids: the main thread, or another after it, exits while its process goes on */
    RECORD_DEATH,       /* only ids: the signal in `amount` has ended the process */
    RECORD_NEW_NAME,    /* the word in `amount` stands for the caller at `return_address`, or else for `cgroup` */
    RECORD_BLOCK,       /* the block at `frame` has been allocated */
    /* A copy of the trail's object that is at `frame` and has the identity `amount`, in the fetched bytes. */
    RECORD_OBJECT,
};

enum record_flags {
    RECORD_HAS_USER_STACK = 1 << 0,
    RECORD_STACK_CUT = 1 << 1,       /* the stack is larger than what was copied */
    RECORD_ON_THREAD_STACK = 1 << 2, /* not on a coroutine's or a signal's */
    RECORD_MAYBE_IN_TRAP = 1 << 3,   /* the pc may be one past a uprobe whose instruction has not run */
    RECORD_AFTER_TAIL_CALL = 1 << 4, /* the open call with this frame had jumped to another function */
    RECORD_RUNS_USER_CODE = 1 << 5,  /* the process has run its own code, though the record has no site or stack */
    RECORD_HAS_TRAIL = 1 << 6,
    RECORD_TRAIL_CUT = 1 << 7,
    RECORD_UNCHECKED = 1 << 8, /* the tracer has made it, and so its site's condition has not been tried */
};

enum {
    PIECE_PRESENT,
    PIECE_INTERRUPTED, /* under a handler that runs on an alternate stack */
    PIECE_OTHER,       /* the stack that a thread of Go or of generated code has left for the one that it is on */
    STACK_PIECES,
};

struct stack_piece {
    __u64 address;
    __u64 size;
};

/*
 * The head of each record in the rings `events` and `control`. It is followed by `fetched_size` bytes of vm_copy,
 * `kernel_depth` addresses, the bytes of each stack piece, and `trail_length` steps.
 */
struct record {
    __u64 time_ns;
    __u16 kind, flags;
    __u32 site;
    struct vm_thread thread;
    __u64 cgroup;
    __u64 amount; /* a weight; a duration; a sample's system call, as in thread_look; or a hold's ticket */
    union {
        __u64 frame; /* as in call_key */
        __u64 ticks; /* that a timer's sample stands for */
    };
    __u64 goroutine;
    __u64 return_address; /* of a call whose end is awaited */
    struct stack_switches switches;
    __u32 function;   /* as in call_key; 0 for a call whose end is not awaited */
    __u32 entry_site; /* at an end */
    __u32 fetched_size;
    __u16 kernel_depth, trail_length;
    struct stack_piece stack[STACK_PIECES];
};

enum counter {
    COUNTER_RING_FULL,
    COUNTER_TICKS_LOST,
    COUNTER_NO_MEMORY,
    COUNTER_CALLS_UNTRACKED,
    COUNTER_CALLS_UNCOVERED,
    COUNTER_TAKEN_FOR_RETRIES,
    COUNTER_CONDITION_BAD_READ,
    COUNTER_CONDITION_DIVISION,
    COUNTER_CONDITION_UNAVAILABLE,
    COUNTER_AMOUNT_UNAVAILABLE,
    COUNTER_CELLS_FULL,
    COUNTER_TARGETS_FULL,
    COUNTER_HOLDS_MISSED,
    COUNTER_JIT_ARMED_LATE,
    COUNTER_PYTHON_UNHELD,
    COUNTER_COPIES_UNSEARCHED,
    COUNTER_BLOCKS_FULL,
    COUNTER_BLOCKS_UNSEEN,
    COUNTER_FOREIGN_SYSTEM_CALLS,
    COUNTER_NESTED_TRACEPOINTS,
    /* snag's own threads add to these. */
    COUNTER_DEBUGGER_GAPS,
    COUNTER_TRAPS_COPIED,
    COUNTER_TRAPS_UNMENDED,
    COUNTER_FILES_REWRITTEN,
    COUNTER_COUNT,
};

enum request_kind {
    REQUEST_PROBES,    /* to the engine: new code of this process awaits its probes */
    REQUEST_LANDING,   /* the same for a call that has passed the site `value`: see landing_key_of() */
    REQUEST_SCRIPT,    /* the same for the Python code at `range.start`, which is to run in the globals `range.size` */
    REQUEST_GATE,      /* to the watchdog: this child of the process `value` needs a loader gate like its parent's */
    REQUEST_EXEC,      /* to the watchdog: this process, a target or not, has a new program */
    REQUEST_MEND,      /* to the mender: `range` has become executable */
    REQUEST_MEND_FILE, /* the same for a file that has been mapped, whose pages are not resident */
};

/* The records of the ring `crashes`: a thread has raised a signal for itself that is about to end its process. */
struct crash {
    __u32 pid, tid;
};

/* What a thread asks of snag, through the ring of the engine, the watchdog or the mender. */
struct request {
    __u32 kind;
    __u32 pid, tid;
    __u32 value;
    struct {
        __u64 start, size;
        __u64 inode; /* of the file that is mapped there; or 0 */
    } range;
    __u64 ticket; /* 0 if the thread does not wait */
};

/*
 * A REQUEST_LANDING reuses its range: `start` is the return address, `size` the count of execs, and `inode` the entry's
 * pc or 0. With that pc, the caller is known by its distance from the entry, which is the same in every process.
 */
static inline struct landing_key landing_key_of(const struct request *request)
{
    if (request->range.inode)
        return (struct landing_key){request->range.start - request->range.inode, .site = request->value};
    return (struct landing_key){request->range.start, request->range.size, request->pid, request->value};
}

enum gate_kind {
    GATE_IN_LOADER = 1,
    GATE_IN_JIT,
    GATE_IN_PYTHON,
};

enum {
    MAX_GATE_ANCHORS = 16
};

/*
 * An anchor is an address in the code of a file in which a probe has been found. It shows whether that file is still
 * mapped. If `count` is above MAX_GATE_ANCHORS, every unload counts as the loss of one.
 */
struct gate_anchors {
    __u64 count;
    __u64 addresses[MAX_GATE_ANCHORS];
};

/* By pid in the `gate_settings` map, which snag writes. */
struct gate_setting {
    __s64 list_distance;    /* from the gate to the loader's list of files; 0 if unknown, and every pass then waits */
    __u64 list_is_indirect; /* that place holds a pointer to the list, as in musl */
    __u64 generation;       /* a new one makes every file worth a wait again */
    /*
     * With `is_idle`, no probe awaits a library, so no thread waits. That lasts while the process has this count of
     * execs, and has lost no anchor since snag read its mappings at `scanned_ns`.
     */
    __u64 is_idle, exec_count, scanned_ns;
    struct gate_anchors anchors;
    __u64 anchors_version; /* grows with each change of them */
};

/* By pid in the `gate_passages` map, which BPF writes. */
struct gate_passage {
    __u64 unheld_ns; /* when libraries were last let run without a wait */
    __u64 unloaded_ns, anchor_lost_ns;
    __u64 anchors_version; /* of those against which the last unload was checked */
    __u64 is_deleting;
};

/* The system calls that can make a copy of code executable. */
enum copy_hook {
    HOOK_MPROTECT = 1, /* before or after the call */
    HOOK_BEFORE_MREMAP,
    HOOK_AFTER_MREMAP,
    HOOK_AFTER_MMAP,
};

/* What the `look` iterator writes. `kernel_depth` addresses follow, and then `handler_count` signal handlers. */
struct thread_look {
    __u64 registers[REGISTER_COUNT]; /* as they were when the thread last entered the kernel */
    __u64 thread_pointer;
    __u64 switches;    /* how often it has left a CPU */
    __s64 system_call; /* by which it entered; negative if by a fault or an interrupt */
    __u64 exec_count;  /* differs after an exec */
    __u32 tid;
    __u16 kernel_depth, handler_count;
    char state;     /* as in /proc */
    __u8 is_still;  /* it was off the CPU throughout the look, so that the registers and frames are its present ones */
    __u8 is_traced; /* by ptrace */
    __u8 has_user_stack;
    __u32 padding;
};

/* In the `hardware_sites` map. */
struct hardware_key {
    __u64 address;
    __u64 pid;
};

enum hardware_kind {
    HARDWARE_CODE,
    HARDWARE_DATA,   /* `object` is where the first of its pieces is, which has the `size` and `value` of the whole */
    HARDWARE_PYTHON, /* `object` is the code */
};

struct hardware_site {
    __u32 site;
    __u16 kind, size;
    __u64 object, value;
};

/* The slots of vm_arguments at a hit of HARDWARE_DATA, and at one of HARDWARE_PYTHON. */
enum {
    WATCHPOINT_OLD,
    WATCHPOINT_NEW,
    PYTHON_FRAME = 0,
};

/* The one value of the `state` map, which the engine has mapped. */
struct shared_state {
    __u32 active;
    __u16 all_processes, probes_everyone; /* the second: uprobes have no pid filter */
    __u32 measures_rates;
    __u16 has_breakpoints, has_jit_probes;
    __u32 reports_exits;
    __u32 trap_generation; /* counts the additions to the `trap_marks` map */
    __u32 mender_pid;
    __u32 usual_target; /* one of the whole processes in the map `targets`, to spare its hits the lookup; or 0 */
    __u16 has_go_targets;
    __u16 has_foreign_stacks;   /* a target's generated code has stacks of its own, and calls C on the thread's */
    __u64 timer_period_ns;      /* of the sampling timer; without a period, each tick is one plain sample */
    __u64 heap_period;          /* a smaller block is taken by chance, and stands for this many bytes */
    __u64 takes_preemptions;    /* a thread that waits for a CPU is off it too */
    __u64 gap_ended_ns;         /* when lifted uprobes were last put back */
    __u64 calls_since_ns;       /* since when both ends of system calls are seen, made even; or 0 */
    __u64 cgroups[MAX_CGROUPS]; /* ids; 0 for none */
    __u64 counters[COUNTER_COUNT];
    struct group_control groups;
    struct hold_table holds;
    struct probe_entry probes[MAX_PROBES];
    __u8 return_watches[MAX_SITES]; /* by function */
    __u32 passes[MAX_SITES];        /* by site: one in PASS_PERIOD of the hits of timed entries and landings */
};
