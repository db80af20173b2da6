# Holds each #include of the C files given against the order of the layers, and keeps libbpf and ptrace in the engine.

BEGIN {
    count = split("cli > prompt dap > service > engine > arch probe jit capture output > expr unwind > symbols > proc events" \
                  " > registry > schemas bpf > base", levels, " > ")
    for (level = 1; level <= count; level++)
        for (i = split(levels[level], names, " "); i; i--)
            rank[names[i]] = level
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
}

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

/^# *include *(<bpf\/|<sys\/ptrace\.h>|".*\.skel\.h")/ && layer != "engine" && layer != "arch" && layer != "bpf" {
    complain("only the engine knows libbpf and ptrace")
}

END {
    exit failed
}
