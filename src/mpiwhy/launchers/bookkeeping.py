"""The recorded variables that only tell a rank who and where it is, and so choose nothing."""

import re
from collections.abc import Mapping

from mpiwhy.launchers.identity import IDENTITY_VARIABLES, SCHEMES

_NAMES = {*IDENTITY_VARIABLES, *(name for s in SCHEMES for name in (*s.sizes, s.needs))}
_PATTERN = re.compile(
    r"OMPI_(COMM_WORLD_|WORLD_|UNIVERSE_SIZE|NUM_APP_CTX|FIRST_RANKS|APP_CTX_|VERSION|TOOL_NAME)"
    r"|OMPI_(LIBDIR_LOC|MCA_(num_procs|orte_num_nodes|orte_bound_at_launch))|OPAL_USER_PARAMS"
    r"|MV2_COMM_WORLD_|HYDRA_IP_VERSION|SLURM_(STEP_|JOB_CPUS|CPU_BIND(_LIST|_VERBOSE)?$)"
)


def without_bookkeeping(settings: Mapping[str, str]) -> dict[str, str]:
    return {n: value for n, value in settings.items() if n not in _NAMES and not _PATTERN.match(n)}
