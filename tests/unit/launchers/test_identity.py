"""Which launcher a rank's variables show."""

import pytest

from mpiwhy.launchers.identity import identify


@pytest.mark.parametrize(
    ("outer", "apid", "launcher"),
    [
        ({"SLURM_PROCID": "0", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, "0b1e-77", "pals"),
        ({"FLUX_TASK_RANK": "1", "FLUX_JOB_ID": "f1"}, "8123", "flux"),
    ],
)
def test_who_else_sets_the_variables_of_pals(outer, apid, launcher):
    assert identify(outer | {"PALS_RANKID": "1", "PALS_APID": apid}, {}).launcher == launcher


def test_mvapich2s_hydra_is_not_mpirun_rsh():
    env = {"MV2_COMM_WORLD_RANK": "1", "PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "1"}
    assert identify(env, {}) == ("mpich", "", 1, 2)
