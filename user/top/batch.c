#include "top/batch.h"

#include "output/append.h"
#include "output/text.h"
#include "top/columns.h"

void batch_append_table(struct output_file *file, const GPtrArray *window, const struct ranking_query *query,
                        unsigned limit)
{
    GString *out = file->buffer;
    auto_ptr(ranking) ranking = ranking_create(window, query);
    unsigned count = MIN(limit, ranking->rows->len);
    struct columns columns = columns_fit(ranking, count, 0);
    append(out, "# ");
    columns_append_title(out, ranking);
    append(out, "\n");
    text_set_style(out, STYLE_BOLD, file->colour);
    columns_append_heading(out, &columns);
    text_set_style(out, STYLE_PLAIN, file->colour);
    append(out, "\n");
    for (size_t i = 0; i < count; i++) {
        const struct ranked_row *row = ranking->rows->pdata[i];
        columns_append_row(out, &columns, row);
        text_append_function(out, row->subject.function, row->subject.kind, file->colour);
        append(out, "\n");
    }
    if (count < ranking->rows->len)
        g_string_append_printf(out, "# and %u more; --limit shows them\n", ranking->rows->len - count);
    append(out, "\n");
}
