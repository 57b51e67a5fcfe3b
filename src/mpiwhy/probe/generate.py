"""Writes the probe's generated C: its constants, and a wrapper for each call."""

from mpiwhy import probe
from mpiwhy.probe import layout
from mpiwhy.probe.calls import CALLS, JOINING, Call
from mpiwhy.runtimes.identity import IDENTITY_VARIABLES, LOCAL_SIZE_VARIABLES, SCHEMES
from mpiwhy.runtimes.pools import (
    GUARDED,
    KOKKOS,
    OPENBLAS,
    SIZED_BY_THE_CURE,
    Pool,
    sizing_variables,
)

# Reads the ticket of observe/ticket.py. The rank's own Python settings must not reach the agent.
_READ_TICKET = (
    "import codecs,os,sys;"
    "run,_,out,options,*path=[os.fsdecode(codecs.escape_decode(f.replace('%',chr(92)+'x'))[0])"
    " for f in sys.argv[2].split(':')];"
    "sys.path+=path;"
)
_AGENT_BOOTSTRAP = _READ_TICKET + "from mpiwhy.live.node import main;main(run,out,options)"
# A broken installation must not put a traceback into every job of a site.
_GUARD_BOOTSTRAP = (
    _READ_TICKET
    + "sys.excepthook=lambda *_:0;from mpiwhy.guard.verdict import main;main(*sys.argv[3:])"
)
_OPTIONAL = sorted(prefix + call.name for call in CALLS if call.optional for prefix in ("", "P"))


def _strings(names: tuple[str, ...]) -> str:
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


def _guarded_pool(entry: tuple[str, Pool]) -> str:
    file, pool = entry
    variables = sizing_variables(pool)
    return f'{{"{file}", {_strings(variables)}, {int(pool != KOKKOS)}, {int(pool == OPENBLAS)}}}'


def tables_header() -> str:
    numbers = {k: v for k, v in vars(layout).items() if k.isupper() and isinstance(v, int)}
    ranks = ", ".join(f'{{"{s.rank}", "{s.needs or s.rank}"}}' for s in SCHEMES)
    defines: dict[str, object] = {
        **numbers,
        **{name: value[0] for name, value in vars(probe).items() if name.startswith("MESSAGE_")},
        **{
            name: f'"{value}"'
            for name, value in vars(probe).items()
            if name.startswith("OPTION_") or name.endswith("_VARIABLE")
        },
        "AGENT_BOOTSTRAP": f'"{_AGENT_BOOTSTRAP}"',
        "IS_A_POLL": "{" + ",".join(str(int(call.kind == "poll")) for call in CALLS) + "}",
        "OPTIONAL_CALL_COUNT": len(_OPTIONAL),
        "GUARD_BOOTSTRAP": f'"{_GUARD_BOOTSTRAP}"',
        "GUARDED_POOLS": "{" + ", ".join(map(_guarded_pool, GUARDED.items())) + "}",
        "RANK_VARIABLES": f"{{{ranks}}}",
        "IDENTITY_VARIABLES": _strings(IDENTITY_VARIABLES),
        "LOCAL_SIZE_VARIABLES": _strings(LOCAL_SIZE_VARIABLES),
        "POOL_SIZE_VARIABLES": _strings(SIZED_BY_THE_CURE),
    }
    return "".join(f"#define {name} {value}\n" for name, value in defines.items())


def _wrapper(number: int, call: Call, name: str) -> str:
    names = [f"a{i}" for i in range(call.arguments)]
    parameters = "(" + (", ".join(f"word {each}" for each in names) or "void") + ")"
    arguments = "(" + ", ".join(names) + ")"
    body = {
        "init": f"INIT({number}, {arguments}, {int('Session' not in name)})",
        "finalize": f"FINALIZE({number}, {arguments})",
        "abort": f"ABORT({number}, {arguments})",
        "poll": f"POLL({number}, {arguments}, a{call.flag})",
    }.get(call.kind, f"PLAIN({number}, {arguments})")
    body = f"JOIN({number}, {arguments})" if call.name in JOINING else body
    head = f"static int hook_{name}" if call.optional else f"EXPORT int {name}"
    resolve = f"RESOLVE({name}, {int(not call.optional)}, {parameters}, {arguments})"
    return f"{head}{parameters} {{ {resolve} {body} }}\n"


def wrappers_source() -> str:
    # Open MPI's Fortran bindings, and parts of MPICH's, call the PMPI names directly.
    wrappers = [
        _wrapper(number, call, prefix + call.name)
        for number, call in enumerate(CALLS)
        for prefix in ("", "P")
        if call.name
    ]
    table = "".join(f'    {{"{name}", hook_{name}}},\n' for name in _OPTIONAL)
    return (
        '#include "wrappers.h"\n'
        + "".join(wrappers)
        + f"const struct optional_call optional_calls[] = {{\n{table}}};\n"
    )
