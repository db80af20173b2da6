/* Names and strings from a target are arbitrary bytes. This makes them text. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Appends valid UTF-8 without control characters: \n, \t, \xNN and \uNNNN stand for the rest. -1: up to the NUL. */
void text_append_printable(GString *out, const char *bytes, gssize length);

char *text_printable(const char *bytes);
