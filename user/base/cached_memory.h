/* Memory that is read a page at a time, for many small reads of what does not change meanwhile. */
#pragma once

#include <glib.h>

#include "base/memory.h"

struct cached_memory {
    struct memory memory;
    const struct memory *source; /* borrowed */
    GHashTable *pages;
};

struct cached_memory cached_memory_of(const struct memory *source);
void cached_memory_deinit(struct cached_memory *cached);
#define auto_cached_memory __attribute__((cleanup(cached_memory_deinit))) struct cached_memory
