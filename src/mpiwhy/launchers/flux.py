"""Flux, as far as its variables tell."""

from mpiwhy.launchers.base import Launcher, Scheme


class Flux(Launcher):
    key = "flux"
    schemes = (Scheme("FLUX_TASK_RANK", ("FLUX_JOB_SIZE",), ("FLUX_JOB_ID",)),)
