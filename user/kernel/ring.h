/* The reading end of a BPF ring buffer. Unlike libbpf's, it can look at a record and leave it for later. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct ring {
    int fd; /* borrowed; readable when BPF asks for a wake-up */
    size_t size, mapped_size;
    uint64_t *consumer;
    const uint64_t *producer;
    const uint8_t *data;
    uint64_t position, limit, next;
};

bool ring_init(struct ring *ring, int map_fd, size_t size, size_t largest_record, GError **error);
void ring_deinit(struct ring *ring);

/* A descriptor that is readable from when BPF asks for a wake-up until that is acknowledged; or -1. */
int ring_open_wake_ups(const struct ring *ring, GError **error);
void ring_acknowledge_wake_up(int wake_up_fd);

/* The oldest record, or NULL if there is none or it is still being written. */
const void *ring_peek(struct ring *ring, size_t *size);

/* Gives up the record that ring_peek() returned. */
void ring_consume(struct ring *ring);
