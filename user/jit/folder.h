/* Saves objects in a folder as NAME.o, NAME.2.o and so on, and never replaces a file. */
#pragma once

#include "jit/object.h"

/* Makes the folder if need be. `name` is used for every object; NULL: each object's own. */
struct jit_folder *jit_folder_open(const char *path, const char *name, GError **error);
void jit_folder_destroy(struct jit_folder *folder);
DEFINE_AUTO(jit_folder, jit_folder_destroy)

bool jit_folder_save(struct jit_folder *folder, struct jit_object *object, GError **error);
