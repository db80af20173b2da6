/* A suite's .init and .fini, with which each of its tests runs in a new folder. */
#pragma once

void enter_temporary_folder(void);
void leave_temporary_folder(void);
