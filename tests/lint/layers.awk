# Holds the C files given against the order of the layers, and keeps libbpf, ptrace and the CPU each in its folder.

BEGIN {
    count = split("cli > prompt dap top push > service > debug > engine > collect > attach > stacks > runtime > track" \
                  " > ptrace safeguard > kernel > managed > arch probe jit capture output > expr unwind > symbols > proc events" \
                  " > registry > schemas bpf > base", levels, " > ")
    for (level = 1; level <= count; level++)
        for (i = split(levels[level], names, " "); i; i--)
            rank[names[i]] = level
    of_one_cpu = "x86|X86|Zydis|ZYDIS|REGISTER_(R[A-D]X|R[SD]I|R[SBI]P|R[0-9])|user_regs_struct|0x[cC][cC][^0-9a-f]"
}

function complain(what) {
    printf "%s:%d: %s\n", FILENAME, FNR, what
    failed = 1
}

FNR == 1 {
    split(FILENAME, path, "/")
    layer = path[1] == "user" ? path[2] : path[1]
    if (!(layer in rank))
        complain(layer " is not among the layers")
    if (FILENAME !~ /\/arch\// && FILENAME ~ of_one_cpu)
        complain("a file for one CPU belongs in an arch folder")
}

# Every layer needs some facts about the CPU, so any may include arch. circles.py checks that this makes no circle.
/^# *include *"[a-z_]+\// && !/"arch\// {
    split($0, parts, /["\/]/)
    used = parts[2]
    uses[layer, used] = 1
    if (used == "bpf" || used == "vmlinux" && layer == "bpf") {
        if (layer == "registry")
            complain("registry may not include bpf")
    } else if (!(used in rank) || rank[used] < rank[layer]) {
        complain(layer " may not include " used)
    } else if (used != layer && (used, layer) in uses) {
        complain(layer " and " used " include each other")
    }
}

/^# *include *(<bpf\/|".*\.skel\.h")|SYS_perf_event_open/ && layer != "kernel" && layer != "bpf" {
    complain("only kernel/ calls libbpf and perf_event_open")
}

/^# *include *<sys\/ptrace\.h>/ && layer != "ptrace" && layer != "arch" {
    complain("only ptrace/ calls ptrace")
}

$0 ~ of_one_cpu && FILENAME !~ /\/arch\// {
    complain("what depends on the CPU belongs in an arch folder")
}

END {
    exit failed
}
