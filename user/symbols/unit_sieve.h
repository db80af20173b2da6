/* Tells from a unit's bytes, without reading its entries, that none of them can have a certain name. */
#pragma once

#include "symbols/binary.h"

/* `word` is an identifier, and is borrowed. An empty one lets every unit pass. */
struct unit_sieve *unit_sieve_create(struct binary *binary, const char *word);
void unit_sieve_destroy(struct unit_sieve *sieve);
DEFINE_AUTO(unit_sieve, unit_sieve_destroy)

/* False only if no entry of the unit, and none that it refers to, has a name with that word in it. */
bool unit_sieve_passes(const struct unit_sieve *sieve, Dwarf_Die *root);
