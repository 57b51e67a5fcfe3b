"""The options of Open MPI's mpirun, from `schizo_ompi.c` of ORTE 4.1 and of PRRTE 3.0 and 4.1."""

from mpiwhy.launchers.cmdline import Grammar

_SWITCHES = """
    allow-run-as-root bind-to-core bind-to-socket bycore bynode byslot continuous debug
    debug-daemons debug-daemons-file disable-recovery display-allocation display-devel-map
    display-map do-not-launch enable-recovery get-stack-traces help|h leave-session-attached
    merge-stderr-to-stdout nolocal nooversubscribe noprefix output-proctable oversubscribe pernode
    preload-binary|s report-bindings report-child-jobs-separately report-state-on-timeout
    show-progress tag-output timestamp-output use-hwthread-cpus verbose|v version|V xml
"""
_VALUED = """
    am app bind-to|bindto c cpu-list cpu-set cpus-per-proc cpus-per-rank default-hostfile host|H
    hostfile launch-agent machinefile map-by|mapby max-restarts max-vm-size n N np npernode
    npersocket output-filename path personality ppr prefix preload-files rank-by|rankby rankfile|rf
    report-pid report-uri stdin timeout tune wd wdir x xterm
"""
_OLD_SWITCHES = """
    crdebug debug-devel|d display-devel-allocation display-diffable-map do-not-resolve
    enable-instant-on-support fwd-mpirun-port index-argv-by-rank novm quiet|q
    set-cwd-to-session-dir tv use-regexp
"""
_OLD_VALUED = "cartofile|cf debugger hnp ompi-server report-events slot-list sstore-load xml-file"
_NEW_SWITCHES = """
    display-comm display-comm-finalize fwd-environment hetero-nodes no-aggregate-help no-app-prefix
    parseable|parsable|p soft stop-in-app stop-in-init stop-on-exec
"""
_NEW_VALUED = """
    amca app-pmix-prefix arch display file forward-signals gpu-support initial-errhandler
    memory-alloc-kinds output output-directory pset runtime-options|rtos set-env spawn-timeout
    stream-buffering tmpdir unset-env with-ft
"""
MCA = ("mca", "gmca", "prtemca", "omca", "gomca", "pmixmca")
_PAIRS = " ".join([*MCA, "prepend-env", "append-env"])
_COUNT_BY_VERSION = "display-topo dvm"

ORTE = Grammar(
    switches=f"{_SWITCHES} {_OLD_SWITCHES} {_COUNT_BY_VERSION}",
    valued=f"{_VALUED} {_OLD_VALUED}",
    pairs="mca gmca",
    joins_letters=True,
)
PRRTE = Grammar(
    switches=f"{_SWITCHES} {_NEW_SWITCHES}",
    valued=f"{_VALUED} {_NEW_VALUED} {_COUNT_BY_VERSION}",
    pairs=_PAIRS,
    abbreviates=True,
)
EITHER = Grammar(
    switches=f"{_SWITCHES} {_OLD_SWITCHES} {_NEW_SWITCHES}",
    valued=f"{_VALUED} {_OLD_VALUED} {_NEW_VALUED}",
    pairs=_PAIRS,
    joins_letters=True,
    abbreviates=True,
)
