#include "runtime/runtime.h"

#include "base/log.h"

void runtime_refuse(const struct module *module, const char *reason)
{
    static const char key;
    if (binary_attachment(module->backing, &key))
        return;
    binary_attach(module->backing, &key, g_strdup(reason), g_free);
    log_note("%s, so its stacks have only native frames", reason);
}
