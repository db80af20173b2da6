/*
 * Code in a context. A forked child shares its parent's modules, so they are counted by reference. A module owns its
 * strings and its backing.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

enum module_kind {
    MODULE_FILE,      /* backing: the struct binary, or NULL if it could not be read */
    MODULE_VDSO,      /* backing: the struct binary */
    MODULE_ANONYMOUS, /* executable memory that is no ELF file */
    MODULE_UPROBES,   /* the kernel's pages for displaced instructions and trampolines */
    MODULE_JIT,       /* backing: the struct jit_object */
    MODULE_BYTECODE,  /* backing: the struct jit_object */
};

struct module {
    grefcount references;
    uint64_t id;
    enum module_kind kind;
    char *path;                    /* as the target sees it, or a name such as [vdso] */
    const char *name;              /* points to `link_name` if there is one, or else into `path`, at its last part */
    char *link_name;               /* the name of the link by which a program was started; or NULL */
    char *build_id;                /* hexadecimal; empty if there is none */
    uint64_t bias;                 /* an address in the process, less the same address in the ELF file */
    uint64_t copy_start, copy_end; /* the part of a file's code that the process has replaced by a copy */
    void *backing;
    GDestroyNotify release_backing;
};

/* Gives the caller one reference. Copies the strings, and takes over `backing`, which goes with the last reference. */
struct module *module_create(enum module_kind kind, const char *path, const char *build_id, uint64_t bias,
                             void *backing, GDestroyNotify release_backing);
struct module *module_ref(struct module *module);
void module_unref(struct module *module);
