/* What an ELF header says of this CPU. */
#pragma once

#if defined(__x86_64__)
#define HOST_ELF_MACHINE EM_X86_64
#endif
