import pytest

from mpiwhy.launchers.identity import identify

STEP = {"SLURM_PROCID": "3", "SLURM_STEP_ID": "0", "SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}


@pytest.mark.parametrize(
    ("env", "inherited", "expected"),
    [
        (STEP, {}, ("srun", "7.0", 3, 4)),
        (STEP, STEP, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, {}, None),
        (
            {**STEP, "PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "1"},
            {},
            ("mpich", "", 1, 2),
        ),
        ({**STEP, "PMI_RANK": "3", "PMI_SIZE": "4"}, {}, ("srun", "7.0", 3, 4)),
        (
            {"FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2", "FLUX_JOB_ID": "f1", "PMI_RANK": "1"},
            {},
            ("flux", "f1", 1, 2),
        ),
        ({"PALS_RANKID": "5", "PALS_APID": "x"}, {}, ("pals", "x", 5, None)),
        (
            {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "2", "MPIRUN_ID": "9"},
            {},
            ("mvapich", "9", 1, 2),
        ),
        ({"PMI_RANK": "many"}, {}, None),
    ],
)
def test_ranks_are_known_by_their_variables(env, inherited, expected):
    assert identify(env, inherited) == expected
