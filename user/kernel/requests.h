/* The answering end of BPF's requests to one of snag's threads: see bpf/hold_table.h. */
#pragma once

#include "kernel/kernel.h"

/* Borrows the programs. */
struct requests *requests_open(struct kernel *kernel, enum waited_for whom, GError **error);
void requests_close(struct requests *requests);

/* Readable while there are requests. */
int requests_fd(const struct requests *requests);

/* The oldest, which stays until it is answered. NULL if there is none, or if requests_serve() is at work. */
const struct request *requests_peek(struct requests *requests);
void requests_answer(struct requests *requests, const struct request *request);

/* Has those that are there served in their order, and ends each one's wait. `serve` may be NULL. */
void requests_serve(struct requests *requests, void (*serve)(void *user, const struct request *request), void *user);
