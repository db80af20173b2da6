#include "arch/emulation_trial.h"

#include <sys/user.h>

bool emulation_trial_function(void);
extern const char emulation_trial_instruction[];

__asm__(".pushsection .text\n"
        "emulation_trial_function:\n"
        "    endbr64\n"
        "    mov $1, %eax\n"
        "emulation_trial_instruction:\n"
        "    xor %eax, %eax\n"
        "    ret\n"
        ".popsection");

const struct emulation_trial emulation_trial = {emulation_trial_function, emulation_trial_instruction, 2,
                                                offsetof(struct user_regs_struct, rip)};
