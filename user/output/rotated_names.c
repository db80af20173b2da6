#include "output/rotated_names.h"

#include <stdlib.h>
#include <string.h>

#include "output/format.h"
#include "output/path.h"

static struct rotated_name name_at(GDateTime *moment)
{
    struct rotated_name name = {0};
    g_autofree char *time = g_date_time_format(moment, "%Y%m%dT%H%M%SZ");
    g_strlcpy(name.time, time, sizeof name.time);
    return name;
}

struct rotated_name rotated_name_now(void)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    return name_at(now);
}

struct rotated_name rotated_name_later(const struct rotated_name *name, unsigned seconds)
{
    g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(name->time, NULL);
    g_autoptr(GDateTime) later = g_date_time_add_seconds(moment, seconds);
    struct rotated_name moved = name_at(later);
    moved.number = name->number;
    return moved;
}

char *rotated_name_format(const char *path, const struct rotated_name *name)
{
    const char *ending = format_ending_of_path(path);
    return g_strdup_printf("%.*s.%s.%04u%s", (int)(ending - path), path, name->time, name->number, ending);
}

/* The name is made again from what was read, so that no other spelling of a time or a number passes. */
bool rotated_name_parse(const char *path, const char *file_name, struct rotated_name *name)
{
    size_t time_at = format_ending_of_path(path) - output_path_name(path) + 1, number_at = time_at + sizeof name->time;
    if (strlen(file_name) <= number_at)
        return false;
    g_autofree char *time = g_strndup(file_name + time_at, sizeof name->time - 1);
    g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(time, NULL);
    if (!moment)
        return false;
    *name = name_at(moment);
    name->number = strtoul(file_name + number_at, NULL, 10);
    g_autofree char *again = rotated_name_format(path, name);
    return name->number && g_str_equal(output_path_name(again), file_name);
}

int rotated_name_compare(const void *left, const void *right)
{
    const struct rotated_name *a = left, *b = right;
    return strcmp(a->time, b->time) ?: (a->number > b->number) - (a->number < b->number);
}
