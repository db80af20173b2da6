/*
 * What the instructions themselves say about a frame, for code that has no CFI. Throughout, `is_return` says that `pc`
 * is a return address, and not the place where a thread was interrupted.
 */
#pragma once

#include "base/memory.h"
#include "unwind/rule.h"

/* Follows the code from `pc` to where it returns or sets up its frame. That is slow, so the caller keeps the rule. */
struct rule code_rule_in_file(const struct memory *code, uint64_t pc, bool is_return);

/* For a function with a frame pointer that calls others on another stack. */
struct rule code_rule_across_stacks(const struct memory *code, uint64_t pc, bool is_return);

/*
 * For a function of Go's runtime that leaves the goroutine's stack. With `notes_caller`, the stack pointer that the
 * function saves is its caller's. False where it is still on that stack, or is back on it.
 */
bool code_rule_off_goroutine(const struct memory *code, uint64_t function_start, uint64_t function_size, uint64_t pc,
                             bool is_return, bool notes_caller, struct rule *rule);

/* For the function by which C calls back into Go. False where it is on the thread's stack, on which it began. */
bool code_rule_in_callback(const struct memory *code, uint64_t function_start, uint64_t function_size, uint64_t pc,
                           struct rule *rule);

/* `code` may be NULL, and the function's size 0 if it is not known. This reads as little as it can. */
struct rule code_rule_in_generated(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                   uint64_t function_size);

/* For a generated function that keeps no frame pointer, and whose frame has one size. RULE_NONE for any other. */
struct rule code_rule_by_prologue(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                  uint64_t function_size);

/* For a function in a file that never returns from here: by its prologue, or else RULE_NEVER_RETURNS. */
struct rule code_rule_without_exit(const struct memory *code, uint64_t pc, bool is_return, uint64_t function_start,
                                   uint64_t function_size);

/*
 * Whether `address` could be a return address. That is also true where a signal's handler returns to, and if the code
 * cannot be read.
 */
bool code_may_follow_call(const struct memory *code, uint64_t address);

/* Whether `address` is in the instructions at a file's entry point with which a process begins. */
bool code_is_process_entry(const struct memory *code, uint64_t entry, uint64_t address);

/* Whether the thread has just been made by clone(). The CFI at that place describes the parent's frame, not its own. */
bool code_begins_thread(const struct memory *code, uint64_t pc, const struct registers *registers);

/* These recognise, by their bytes, the outermost frame of a thread, that of a goroutine, and a signal's trampoline. */
bool code_is_thread_entry(const struct memory *code, uint64_t return_address);
bool code_is_goroutine_exit(const struct memory *code, uint64_t return_address);
bool code_is_signal_return(const struct memory *code, uint64_t pc);

/* Whether the thread is in the system call of a signal's trampoline. Its pc is then past the trampoline's end. */
bool code_is_leaving_signal(const struct memory *code, uint64_t pc, const struct registers *registers);

/* The interrupted registers, from the signal frame at `sp`. */
bool signal_frame_read(const struct memory *stack, uint64_t sp, struct registers *registers);
