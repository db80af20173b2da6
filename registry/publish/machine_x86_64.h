/* What an ELF header says of this CPU. */
#pragma once

#define HOST_ELF_MACHINE EM_X86_64
