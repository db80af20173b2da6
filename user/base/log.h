/* Messages for the user, on stderr. Each is one line, and is made safe for a terminal. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* "snag: ..." */
void log_note(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* "snag: warning: ..." */
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_warning_once(bool *has_warned, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Prints an error's message. Only an error about an expression has more lines: the text and a caret. */
void log_error(const GError *error);

/* A line that the next one replaces; on a terminal only. */
void log_progress(const char *format, ...) G_GNUC_PRINTF(1, 2);
