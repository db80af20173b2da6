/* The runtimes that announce their code only when they are asked to. */
#pragma once

/* How to ask the runtime to which a module of this file name belongs: "start node with ...". NULL for other files. */
const char *jit_advice_for_module(const char *file_name);
