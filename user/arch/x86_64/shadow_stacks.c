#include "arch/shadow_stacks.h"

#include <gelf.h>
#include <stdio.h>

#include "base/cursor.h"
#include "proc/proc.h"
#include "symbols/sections.h"

bool shadow_stack_is_on(pid_t pid)
{
    return proc_status_has_word(pid, "\nx86_Thread_features:", "shstk");
}

static bool read_cpu_flag(void)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return false;
    g_autofree char *line = NULL;
    size_t capacity = 0;
    bool has_flags = false;
    while (!has_flags && getline(&line, &capacity, file) > 0)
        has_flags = g_str_has_prefix(line, "flags");
    fclose(file);
    return has_flags && strstr(line, " user_shstk");
}

static bool machine_has_them(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = read_cpu_flag();
    return answer;
}

static bool properties_allow_them(struct cursor properties)
{
    while (properties.left && !properties.failed) {
        uint32_t type = cursor_u32(&properties);
        size_t size = cursor_u32(&properties);
        struct cursor value = cursor_slice(&properties, (size + 7) & ~(size_t)7);
        if (type == GNU_PROPERTY_X86_FEATURE_1_AND)
            return cursor_u32(&value) & GNU_PROPERTY_X86_FEATURE_1_SHSTK;
    }
    return false;
}

bool shadow_stacks_suit(struct binary *binary)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(section_named(binary_elf(binary), ".note.gnu.property", &header), NULL);
    GElf_Nhdr note;
    for (size_t at = 0, name, body; data && (at = gelf_getnote(data, at, &note, &name, &body));) {
        if (note.n_type == NT_GNU_PROPERTY_TYPE_0)
            return properties_allow_them(cursor_over((const char *)data->d_buf + body, note.n_descsz));
    }
    return false;
}

enum call_sites shadow_stacks_judge(struct binary *binary, bool is_on, bool may_come)
{
    if (is_on)
        return CALL_SITES_FORBIDDEN;
    if (!machine_has_them() || !shadow_stacks_suit(binary))
        return CALL_SITES_ALLOWED;
    return may_come ? CALL_SITES_FORBIDDEN : CALL_SITES_AVOIDED;
}
