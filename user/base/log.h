/* Messages for the user, on stderr. Each is one line, and is made safe for a terminal. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * From now on a thread of its own writes the messages, so that a full stderr holds up nothing. Those that find too many
 * waiting are dropped, and counted. log_drain() must then come before the exit.
 */
void log_spool(void);
void log_drain(void);

/* From now on the latest warnings are also kept, to be passed on as events. The taker frees one; NULL ends them. */
void log_keep_warnings(void);
char *log_take_warning(void);

/* While a screen covers stderr, each message goes to this queue instead, as a new string. NULL ends that. */
void log_divert(GAsyncQueue *lines);

/* "snag: ..." */
void log_note(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* "snag: warning: ..." */
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_warning_once(bool *has_warned, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Prints an error's message. Only an error about an expression has more lines: the text and a caret. */
void log_error(const GError *error);

/* The same for an error after which the run goes on, and which is kept like a warning. */
void log_setback(const GError *error);

/* A line that the next one replaces; on a terminal only. */
void log_progress(const char *format, ...) G_GNUC_PRINTF(1, 2);
