/*
 * JIT runtimes describe their code with objects that are only half linked: the sections have addresses, but symbols,
 * CFI and DWARF still count from each section's start. This finishes the job, so that they read like any other file.
 */
#pragma once

#include <stddef.h>

/* Changes the image in place. What is malformed, or is linked already, stays as it is. */
void link_object(void *image, size_t size);
