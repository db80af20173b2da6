/* The running kernel's page size, by which its rings are laid out. */
#pragma once

#include <unistd.h>

static inline size_t page_size(void)
{
    return (size_t)getpagesize();
}
