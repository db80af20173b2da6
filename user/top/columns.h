/* A ranking as lines of text, which are the same on the screen and with --batch. */
#pragma once

#include "top/ranking.h"

struct columns {
    const struct ranking *ranking; /* borrowed */
    int count_width, group_width, module_width;
};

/* Wide enough for the first `count` rows. Names of groups and modules beyond `widest` characters are cut; 0: none is.
 */
struct columns columns_fit(const struct ranking *ranking, size_t count, int widest);

/* Each appends one line, without its end. A row lacks its function, which comes last and has a colour. */
void columns_append_title(GString *out, const struct ranking *ranking);
void columns_append_heading(GString *out, const struct columns *columns);
void columns_append_row(GString *out, const struct columns *columns, const struct ranked_row *row);
