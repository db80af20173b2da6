/* Writes to a descriptor on a thread of its own, so that a reader that has stalled holds up nothing else. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Writes to a duplicate of `fd`. NULL, with errno, if there is none to be had. */
struct spool *spool_create(int fd);

/* Drops what has not been written. It never waits for the reader. */
void spool_destroy(struct spool *spool);

/* Copies the bytes. They go out in one write where the descriptor allows that. Any thread may call this. */
void spool_add(struct spool *spool, const char *bytes, size_t size);

/* How many bytes have yet to be written. */
size_t spool_backlog(const struct spool *spool);

/* The errno of the write that failed, after which all is dropped; or 0. */
int spool_failure(const struct spool *spool);

/* Gives a reader that keeps up the time to take everything, so that two outputs stay in order. */
void spool_wait_briefly(struct spool *spool);

/* Waits until all is written or has failed. False if snag's patience ran out first. */
bool spool_drain(struct spool *spool);

/* The blocking write behind it, for output that needs no thread. Returns an errno, or 0. */
int write_whole(int fd, const char *bytes, size_t size);
