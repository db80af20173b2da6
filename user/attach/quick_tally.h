/* Recognises the tallies that BPF can do without its interpreter. See bpf/quick_keys.h. */
#pragma once

#include "bpf/shared.h"
#include "symbols/location_code.h"

/* Fills in the entry's quick parts. False if they cannot say what the program does. */
bool quick_tally_describe(struct program tally, struct site_entry *entry);
