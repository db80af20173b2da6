/* A process's memory and code, as bytes and as instructions. Neither shows snag's own traps. */
#pragma once

#include "service/core.h"

call_handler handle_read_memory;
call_handler handle_disassemble;
