#include "kernel/ring.h"

#include <linux/bpf.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/page.h"

/* Telling the kernel after every record would bounce a cache line between the target's CPU and ours. */
enum {
    PUBLISH_FRACTION = 32
};

bool ring_init(struct ring *ring, int map_fd, size_t size, size_t largest_record, GError **error)
{
    /* The data repeats after its end, so no record wraps. Mapping less of the repeat keeps our resident size down. */
    size_t mapped_size = page_size() + size + MIN(size, largest_record);
    void *consumer = mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED, map_fd, 0);
    if (consumer == MAP_FAILED)
        return fail_errno(error, "cannot map a BPF ring");
    void *producer = mmap(NULL, mapped_size, PROT_READ, MAP_SHARED, map_fd, page_size());
    if (producer == MAP_FAILED) {
        error_set_errno(error, "cannot map a BPF ring of %zu bytes", size);
        munmap(consumer, page_size());
        return false;
    }
    *ring = (struct ring){
        .fd = map_fd,
        .size = size,
        .mapped_size = mapped_size,
        .consumer = consumer,
        .producer = producer,
        .data = (const uint8_t *)producer + page_size(),
    };
    return true;
}

void ring_deinit(struct ring *ring)
{
    if (!ring->consumer)
        return;
    munmap(ring->consumer, page_size());
    munmap((void *)ring->producer, ring->mapped_size);
    *ring = (struct ring){0};
}

/* The ring's own descriptor is readable whenever it holds anything, which in a busy run is always. */
int ring_open_wake_ups(const struct ring *ring, GError **error)
{
    int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd >= 0 && epoll_ctl(fd, EPOLL_CTL_ADD, ring->fd, &(struct epoll_event){.events = EPOLLIN | EPOLLET}) == 0)
        return fd;
    error_set_errno(error, "cannot wait for a BPF ring");
    fd_clear(&fd);
    return -1;
}

void ring_acknowledge_wake_up(int wake_up_fd)
{
    epoll_wait(wake_up_fd, &(struct epoll_event){0}, 1, 0);
}

static void publish(struct ring *ring)
{
    __atomic_store_n(ring->consumer, ring->position, __ATOMIC_RELEASE);
}

const void *ring_peek(struct ring *ring, size_t *size)
{
    for (;; ring_consume(ring)) {
        if (ring->position == ring->limit)
            ring->limit = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
        const uint8_t *header = ring->data + (ring->position & (ring->size - 1));
        uint32_t length = ring->position == ring->limit ? BPF_RINGBUF_BUSY_BIT
                                                        : __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);
        if (length & BPF_RINGBUF_BUSY_BIT) {
            publish(ring);
            return NULL;
        }
        *size = length & ~BPF_RINGBUF_DISCARD_BIT;
        ring->next = ring->position + ((*size + BPF_RINGBUF_HDR_SZ + 7) & ~(size_t)7);
        if (!(length & BPF_RINGBUF_DISCARD_BIT))
            return header + BPF_RINGBUF_HDR_SZ;
    }
}

void ring_consume(struct ring *ring)
{
    ring->position = ring->next;
    if (ring->position - *ring->consumer >= ring->size / PUBLISH_FRACTION)
        publish(ring);
}
