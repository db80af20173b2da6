/* A window as a table of plain text. */
#pragma once

#include "output/file.h"
#include "top/ranking.h"

/* Appends the first `limit` rows to the file's buffer, and says how many more there are. */
void batch_append_table(struct output_file *file, const GPtrArray *window, const struct ranking_query *query,
                        unsigned limit);
