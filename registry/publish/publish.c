#include "snag_publish.h"

#include <elf.h>
#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "range_object.h"

enum action {
    ACTION_REGISTER = 1,
    ACTION_UNREGISTER = 2,
};

/* GDB's layout with Android's first extension. */
struct code_entry {
    struct code_entry *next, *previous;
    const void *file;
    uint64_t size;
    uint64_t timestamp;
};

struct descriptor {
    uint32_t version, action;
    struct code_entry *relevant, *first;
    char magic[8];
    uint32_t flags, descriptor_size, entry_size;
    uint32_t sequence; /* odd during a change */
    uint64_t timestamp;
};

struct item {
    struct code_entry entry;
    const void *key;
    void *owned_file;
};

struct list {
    struct descriptor *descriptor;
    void (*notify)(void);
    void *items; /* a tsearch() tree, by key */
};

#define EMPTY_DESCRIPTOR                                                                                               \
    {                                                                                                                  \
        .version = 1, .magic = {'A', 'n', 'd', 'r', 'o', 'i', 'd', '1'}, .descriptor_size = sizeof(struct descriptor), \
        .entry_size = sizeof(struct code_entry), .timestamp = 1                                                        \
    }

static struct descriptor code_descriptor = EMPTY_DESCRIPTOR;
static struct descriptor bytecode_descriptor = EMPTY_DESCRIPTOR;

/* Readers put a breakpoint on these. The kernel emulates a nop under a uprobe, which is far cheaper than a step. */
static __attribute__((noinline)) void notify_code(void)
{
    __asm__ volatile("nop" : : "m"(code_descriptor) : "memory");
}

static __attribute__((noinline)) void notify_bytecode(void)
{
    __asm__ volatile("nop" : : "m"(bytecode_descriptor) : "memory");
}

/*
 * LLVM defines the same names, with a shorter descriptor, and the dynamic linker binds every use of a name to one
 * definition. So no library may bind to these, and this file must not use them by those names. Each is therefore a
 * local symbol. To outlast stripping, each is also a dynamic symbol, of a version that is not the default.
 */
#define OFFER(name, target)                                                     \
    static __typeof__(target)(name) __attribute__((used, alias(#target)));      \
    extern __typeof__(target) offered_##target __attribute__((alias(#target))); \
    __asm__(".symver offered_" #target ", " #name "@SNAG_PUBLISH_READERS")

OFFER(__jit_debug_descriptor, code_descriptor);
OFFER(__dex_debug_descriptor, bytecode_descriptor);
OFFER(__jit_debug_register_code, notify_code);
OFFER(__dex_debug_register_code, notify_bytecode);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list code_list = {.descriptor = &code_descriptor, .notify = notify_code};
static struct list bytecode_list = {.descriptor = &bytecode_descriptor, .notify = notify_bytecode};

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child forked during a change would otherwise inherit a held lock and a torn list. */
static __attribute__((constructor)) void guard_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static void begin_change(struct descriptor *descriptor)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t time_ns = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
    __atomic_store_n(&descriptor->sequence, descriptor->sequence + 1, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    descriptor->timestamp = time_ns > descriptor->timestamp ? time_ns : descriptor->timestamp + 1;
}

static void end_change(struct list *list, enum action action, struct code_entry *entry)
{
    list->descriptor->relevant = entry;
    list->descriptor->action = action;
    __atomic_store_n(&list->descriptor->sequence, list->descriptor->sequence + 1, __ATOMIC_RELEASE);
    list->notify();
}

static void link_entry(struct list *list, struct code_entry *entry)
{
    struct descriptor *descriptor = list->descriptor;
    begin_change(descriptor);
    entry->timestamp = descriptor->timestamp;
    entry->next = descriptor->first;
    if (entry->next)
        entry->next->previous = entry;
    descriptor->first = entry;
    end_change(list, ACTION_REGISTER, entry);
}

static void unlink_entry(struct list *list, struct code_entry *entry)
{
    begin_change(list->descriptor);
    *(entry->previous ? &entry->previous->next : &list->descriptor->first) = entry->next;
    if (entry->next)
        entry->next->previous = entry->previous;
    end_change(list, ACTION_UNREGISTER, entry);
}

static int compare_keys(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct item *)left)->key;
    uintptr_t b = (uintptr_t)((const struct item *)right)->key;
    return (a > b) - (a < b);
}

static void item_free(struct item *item)
{
    if (item)
        free(item->owned_file);
    free(item);
}

static bool same_file(const struct code_entry *a, const struct code_entry *b)
{
    return a->size == b->size && (a->file == b->file || memcmp(a->file, b->file, a->size) == 0);
}

/* Returns the item that is not needed any more, if there is one. */
static struct item *store(struct list *list, struct item **slot, struct item *item)
{
    struct item *old = *slot == item ? NULL : *slot;
    if (old && same_file(&old->entry, &item->entry))
        return item;
    if (old)
        unlink_entry(list, &old->entry);
    *slot = item;
    link_entry(list, &item->entry);
    return old;
}

/* Takes over `owned_file`. */
static int add(struct list *list, const void *key, const void *file, size_t size, void *owned_file)
{
    struct item *item = malloc(sizeof *item);
    if (!item) {
        free(owned_file);
        return ENOMEM;
    }
    *item = (struct item){.entry = {.file = file, .size = size}, .key = key, .owned_file = owned_file};
    take_lock();
    struct item **slot = tsearch(item, &list->items, compare_keys);
    struct item *spare = slot ? store(list, slot, item) : item;
    drop_lock();
    item_free(spare);
    return slot ? 0 : ENOMEM;
}

static int withdraw(struct list *list, const void *key)
{
    take_lock();
    struct item **slot = tfind(&(struct item){.key = key}, &list->items, compare_keys);
    struct item *item = slot ? *slot : NULL;
    if (item) {
        tdelete(item, &list->items, compare_keys);
        unlink_entry(list, &item->entry);
    }
    drop_lock();
    item_free(item);
    return slot ? 0 : ENOENT;
}

int snag_publish_code(const char *name, const void *code, size_t size)
{
    if (!name || !*name || !code || !size || size > UINTPTR_MAX - (uintptr_t)code)
        return EINVAL;
    size_t object_size;
    struct code_description description = {.name = name, .address = (uintptr_t)code, .size = size};
    void *object = snag_range_object(&description, &object_size);
    return object ? add(&code_list, code, object, object_size, object) : ENOMEM;
}

int snag_publish_object(const void *key, const void *elf, size_t size)
{
    if (!elf || size < sizeof(Elf64_Ehdr) || memcmp(elf, ELFMAG, SELFMAG) != 0)
        return EINVAL;
    void *copy = malloc(size);
    return copy ? add(&code_list, key, memcpy(copy, elf, size), size, copy) : ENOMEM;
}

int snag_unpublish_code(const void *code_or_key)
{
    return withdraw(&code_list, code_or_key);
}

int snag_publish_bytecode(const void *file, size_t size)
{
    return file && size ? add(&bytecode_list, file, file, size, NULL) : EINVAL;
}

int snag_unpublish_bytecode(const void *file)
{
    return withdraw(&bytecode_list, file);
}
