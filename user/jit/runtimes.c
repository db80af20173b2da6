#include "jit/runtimes.h"

#include <fnmatch.h>
#include <glib.h>

static const struct runtime_kind RUNTIMES[] = {
    {{"node", "nodejs", "libnode.so*"},
     .advice = "start node with --perf-basic-prof --interpreted-frames-native-stack",
     .buffers_jitdump = true},
    {{"deno"}, .advice = "start deno with --v8-flags=--perf-basic-prof", .buffers_jitdump = true},
    {{"libjvm.so"},
     .advice = "start java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` before snag ends",
     .maps_on_request = true},
    {{"llvmjit.so"}, .advice = "connect to PostgreSQL with PGOPTIONS='-c jit_debugging_support=on'"},
    {{"libcoreclr.so"}, .advice = "start .NET with DOTNET_PerfMapEnabled=1"},
    {{"beam.smp"},
     .advice = "start Erlang with +JPperf map",
     .root = "*erts_beamasm:normal_exit/0*",
     .has_own_stacks = true,
     .has_own_objects = true},
    {{"opcache.so", "php*", "libphp*"}, .advice = "start PHP with -d opcache.jit_debug=16", .host = "execute_ex"},
    {{"wasmtime", "libwasmtime.so"}, .advice = "start wasmtime with --profile=perfmap"},
    {{"libjulia.so*"}, .advice = "start Julia with ENABLE_GDBLISTENER=1"},
    {{"luajit*", "libluajit*"}, .advice = "build LuaJIT with -DLUAJIT_USE_GDBJIT"},
};

const struct runtime_kind *runtime_kind_of_module(const char *file_name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(RUNTIMES); i++)
        for (size_t j = 0; j < G_N_ELEMENTS(RUNTIMES[i].file_names) && RUNTIMES[i].file_names[j]; j++)
            if (fnmatch(RUNTIMES[i].file_names[j], file_name, 0) == 0)
                return &RUNTIMES[i];
    return NULL;
}
