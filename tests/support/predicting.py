"""Predictions for a launch line on a made-up machine, with no launcher installed."""

from mpiwhy.errors import Refused
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.predict import launch_of, predict_binding
from tests.support.dry_runs import REFUSED
from tests.support.jobs import split_settings

SOFTWARE = {
    "openmpi-4.1": Software("openmpi", "4.1.4"),
    "openmpi-5.0": Software("openmpi", "5.0.11"),
    "mpich-4.0": Software("mpich", "4.0.2"),
    "mpich-4.3": Software("mpich", "4.3.2"),
    "mpich-5.0": Software("mpich", "5.0.2"),
    "intel": Software("intel", "2021.19"),
    "srun": Software("srun", "22.05.8"),
}


def predicted_masks(stack, machine, line):
    """In the form of `dry_runs`."""
    variables, flags = split_settings(line)
    site = LaunchContext(machine, machine.allowed, env=variables)
    launch = launch_of(["mpiexec", *flags, "./app"], SOFTWARE[stack], site)
    try:
        return [sorted(mask) for mask in predict_binding(launch, site).masks]
    except Refused:
        return REFUSED
