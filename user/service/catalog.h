/* The requests about contexts, modules and functions. A function's ordinal is its place among its file's symbols. */
#pragma once

#include "service/core.h"

call_handler handle_list_contexts;
call_handler handle_get_module;
call_handler handle_get_function;
call_handler handle_resolve_function;
call_handler handle_complete_function;
