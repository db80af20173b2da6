/* A list of numbers as text for a page, written as it grows: unsigned LEB128, then zlib's format, then base64. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* `out` is borrowed. Nothing else may be appended to it until the list is finished. */
struct packed_numbers *packed_numbers_create(GString *out);
void packed_numbers_add(struct packed_numbers *list, uint64_t number);

/* As twice its size, less one if it is negative. */
void packed_numbers_add_signed(struct packed_numbers *list, int64_t number);

void packed_numbers_finish(struct packed_numbers *list);
void packed_numbers_destroy(struct packed_numbers *list);
