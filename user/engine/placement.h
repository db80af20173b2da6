/* A probe's plan for one binary, written into BPF's tables and attached for the processes that map the binary. */
#pragma once

#include "engine/internal.h"

struct placement {
    struct probe *probe;
    struct plan *plan;
    char *module_name;
    uint32_t first_site;  /* the plan's sites have consecutive indexes; so do its functions, from the same one */
    GHashTable *attached; /* pid, or 0 for all -> an array of struct uprobes */
};

struct site_table *site_table_create(void);
void site_table_destroy(struct site_table *table);

/* The site that a record names, or NULL if its probe has been removed. */
const struct site *site_table_find(const struct site_table *table, uint32_t index, struct placement **placement);

/* Takes over the plan, which has at least one site. */
struct placement *placement_create(struct engine *engine, struct probe *probe, struct plan *plan,
                                   const char *module_name, GError **error);
void placement_destroy(struct engine *engine, struct placement *placement);

/* `is_new` tells whether it was not attached for that pid already. */
bool placement_attach(struct engine *engine, struct placement *placement, pid_t pid, bool *is_new, GError **error);

/* A new array of what BPF holds for each site, in the plan's order. */
struct site_entry *placement_read_sites(struct engine *engine, const struct placement *placement);
