/* A library that is mapped straight from a zip file, in which it is stored unpacked at the start of a page. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct archive_member {
    uint64_t start, size; /* in the archive */
    char name[256];
};

/* The stored member around an offset. False if there is none, or if `fd` is no zip file. */
bool archive_find_member(int fd, uint64_t offset, struct archive_member *member);
