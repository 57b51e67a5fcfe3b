"""Writes the probe's generated C: its constants, and a wrapper for each call."""

from types import ModuleType

from mpiwhy import debug, probe
from mpiwhy.launchers.identity import IDENTITY_VARIABLES, LOCAL_SIZE_VARIABLES, SCHEMES
from mpiwhy.launchers.programs import PROCESS_NAMES
from mpiwhy.libraries.thread_pools import GUARDED, Pool, sizing_variables
from mpiwhy.probe import layout
from mpiwhy.probe.calls import CALLS, JOINING, Call

# Reads what `bootstrap_value` wrote. The rank's Python settings must not reach the agent.
_READ_VALUE = (
    "import codecs,os,sys;"
    "run,_,out,options,*path=[os.fsdecode(codecs.escape_decode(f.replace('%',chr(92)+'x'))[0])"
    " for f in sys.argv[2].split(':')];"
    "sys.path+=path;"
)
AGENT_BOOTSTRAP = _READ_VALUE + "from mpiwhy.live.agent_main import main;main(run,out,options)"
# A broken installation must not put a traceback into every job of a site.
GUARD_BOOTSTRAP = (
    _READ_VALUE
    + f"os.getenv('{debug.VARIABLE}')=='1' or setattr(sys,'excepthook',lambda *_:0);"
    + "from mpiwhy.predict.guard import main;main(*sys.argv[3:])"
)


def _in_c(value: object) -> str:
    """As a constant or an initializer."""
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, bytes):  # the kind of a message
        return str(value[0])
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_in_c, value)) + "}"
    return str(value).lower()


def _constants_of(module: ModuleType, *kinds: type) -> dict[str, object]:
    return {k: v for k, v in vars(module).items() if k.isupper() and isinstance(v, kinds)}


def _guarded_pool(file: str, pool: Pool) -> tuple[object, ...]:
    """A `struct pool` of guard.c."""
    keeps_to_mask = pool.at_most == "cpus"
    return file, sizing_variables(pool), pool.fills_mask, keeps_to_mask, pool.has_serial_builds


def tables_header() -> str:
    defines = _constants_of(layout, int) | _constants_of(probe, str, bytes)
    del defines["LIBRARY"]  # the place of this build is not that of the installation
    defines |= {
        "AGENT_BOOTSTRAP": AGENT_BOOTSTRAP,
        "GUARD_BOOTSTRAP": GUARD_BOOTSTRAP,
        "DEBUG_VARIABLE": debug.VARIABLE,
        "IS_A_POLL": [call.kind == "poll" for call in CALLS],
        "GUARDED_POOLS": [_guarded_pool(file, pool) for file, pool in GUARDED.items()],
        "RANK_VARIABLES": [(scheme.rank, scheme.needs or scheme.rank) for scheme in SCHEMES],
        "IDENTITY_VARIABLES": IDENTITY_VARIABLES,
        "LAUNCHER_NAMES": PROCESS_NAMES,
        "LOCAL_SIZE_VARIABLES": LOCAL_SIZE_VARIABLES,
    }
    return "".join(f"#define {name} {_in_c(value)}\n" for name, value in defines.items())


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
