"""Writes the probe's generated C: its constants, and a wrapper for each call."""

from mpiwhy import debug, probe
from mpiwhy.launchers.identity import IDENTITY_VARIABLES, LOCAL_SIZE_VARIABLES, SCHEMES
from mpiwhy.launchers.programs import PROCESS_NAMES
from mpiwhy.libraries.thread_pools import GUARDED, KOKKOS, OPENBLAS, Pool, sizing_variables
from mpiwhy.probe import layout
from mpiwhy.probe.calls import CALLS, JOINING, Call

# Reads what supervisor/bootstrap_env.py wrote. The rank's Python settings must not reach the agent.
_READ_TICKET = (
    "import codecs,os,sys;"
    "run,_,out,options,*path=[os.fsdecode(codecs.escape_decode(f.replace('%',chr(92)+'x'))[0])"
    " for f in sys.argv[2].split(':')];"
    "sys.path+=path;"
)
_AGENT_BOOTSTRAP = _READ_TICKET + "from mpiwhy.live.agent_main import main;main(run,out,options)"
# A broken installation must not put a traceback into every job of a site.
_GUARD_BOOTSTRAP = (
    _READ_TICKET
    + f"os.getenv('{debug.VARIABLE}')=='1' or setattr(sys,'excepthook',lambda *_:0);"
    + "from mpiwhy.predict.guard import main;main(*sys.argv[3:])"
)


def _strings(names: tuple[str, ...]) -> str:
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


def _guarded_pool(entry: tuple[str, Pool]) -> str:
    file, pool = entry
    fills_mask, is_openblas = int(pool != KOKKOS), int(pool == OPENBLAS)
    variables = _strings(sizing_variables(pool))
    return f'{{"{file}", {variables}, {fills_mask}, {is_openblas}, {is_openblas}}}'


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
        "DEBUG_VARIABLE": f'"{debug.VARIABLE}"',
        "GUARD_BOOTSTRAP": f'"{_GUARD_BOOTSTRAP}"',
        "GUARDED_POOLS": "{" + ", ".join(map(_guarded_pool, GUARDED.items())) + "}",
        "RANK_VARIABLES": f"{{{ranks}}}",
        "IDENTITY_VARIABLES": _strings(IDENTITY_VARIABLES),
        "LAUNCHER_NAMES": _strings(PROCESS_NAMES),
        "LOCAL_SIZE_VARIABLES": _strings(LOCAL_SIZE_VARIABLES),
    }
    return "".join(f"#define {name} {value}\n" for name, value in defines.items())


def _wrapper(number: int, call: Call) -> str:
    names = [f"a{i}" for i in range(call.arguments)]
    parameters = "(" + (", ".join(f"word {each}" for each in names) or "void") + ")"
    arguments = "(" + ", ".join(names) + ")"
    body = {
        "init": f"INIT({number}, {arguments}, {int('Session' not in call.name)})",
        "finalize": f"FINALIZE({number}, {arguments})",
        "abort": f"ABORT({number}, {arguments})",
        "poll": f"POLL({number}, {arguments}, a{call.flag})",
    }.get(call.kind, f"PLAIN({number}, {arguments})")
    body = f"JOIN({number}, {arguments})" if call.name in JOINING else body
    return f"HOOK(int, {call.name}, {parameters}, {body})\n"


def _hook_list(name: str, calls: list[Call]) -> str:
    hooks = "".join(f"&{call.name}_hook, " for call in calls)
    return f"struct hook *const {name}[] = {{{hooks}NULL}};\n"


def wrappers_source() -> str:
    return (
        '#include "wrappers.h"\n'
        + "".join(_wrapper(number, call) for number, call in enumerate(CALLS) if call.name)
        + _hook_list("mpi_hooks", CALLS[1:])
        + _hook_list("mpi_init_hooks", [call for call in CALLS if call.kind == "init"])
    )
