#include "jit/runtimes.h"

#include <fnmatch.h>
#include <glib.h>

static const struct {
    const char *file_names[3];
    const char *advice;
} RUNTIMES[] = {
    {{"node", "nodejs", "libnode.so*"}, "start node with --perf-basic-prof --interpreted-frames-native-stack"},
    {{"deno"}, "start deno with --v8-flags=--perf-basic-prof"},
    {{"libjvm.so"}, "start java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` before snag ends"},
    {{"llvmjit.so"}, "connect to PostgreSQL with PGOPTIONS='-c jit_debugging_support=on'"},
    {{"libcoreclr.so"}, "start .NET with DOTNET_PerfMapEnabled=1"},
    {{"beam.smp"}, "start Erlang with +JPperf map"},
    {{"opcache.so"}, "start PHP with -d opcache.jit_debug=16"},
    {{"wasmtime", "libwasmtime.so"}, "start wasmtime with --profile=perfmap"},
    {{"libjulia.so*"}, "start Julia with ENABLE_GDBLISTENER=1"},
    {{"luajit*", "libluajit*"}, "build LuaJIT with -DLUAJIT_USE_GDBJIT"},
};

const char *jit_advice_for_module(const char *file_name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(RUNTIMES); i++)
        for (size_t j = 0; j < G_N_ELEMENTS(RUNTIMES[i].file_names) && RUNTIMES[i].file_names[j]; j++)
            if (fnmatch(RUNTIMES[i].file_names[j], file_name, 0) == 0)
                return RUNTIMES[i].advice;
    return NULL;
}
