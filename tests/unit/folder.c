#include "tests/unit/folder.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <glib.h>
#include <stdio.h>
#include <unistd.h>

static char *folder;

void enter_temporary_folder(void)
{
    folder = g_dir_make_tmp("snag-test-XXXXXX", NULL);
    cr_assert(folder && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                        struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

void leave_temporary_folder(void)
{
    cr_expect_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0, "cannot remove %s", folder);
    g_clear_pointer(&folder, g_free);
}
