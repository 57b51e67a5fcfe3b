"""A remedy, written for each launcher, changes the user's line and adds no conflicting flag."""

import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy import wording
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.launchers.rewrite import spell
from mpiwhy.launchers.srun.launcher import Srun
from mpiwhy.libraries import thread_pools
from mpiwhy.libraries.mpi import Software

OMPI4, OMPI5 = Software("openmpi", "4.1.4"), Software("openmpi", "5.0.11")
MPICH, INTEL, SLURM = (
    Software("mpich", "5.0.2"),
    Software("intel", "2021.19"),
    Software("srun", "22.05.8"),
)
YIELD, UNBIND = Remedy(yield_when_idle=True), Remedy(unbind=True)
ONE_CORE, FOUR_CORES = Remedy(cores_per_rank=1), Remedy(cores_per_rank=4)
ONE_THREAD = Remedy(threads={thread_pools.GOMP: 1})


def edited(software, line, remedy, command=None, settings=None, caller=None, hosts=1):
    words = shlex.split(line)
    argv = shlex.split(command or line)
    place = len(argv) - len(words) if argv[-len(words) :] == words else None
    library = OMPI4 if software == SLURM else software
    launch = Launch(
        launcher=software,
        library=library,
        words=words,
        place=place,
        programs=frozenset({"app"}),
        settings=settings or {},
        hosts=hosts,
        ranks_per_host=2,
        leaves_node=hosts > 1,
        caller_settings=caller or {},
    )
    return spell(argv, launch.caller_settings, [(launch, remedy)])


def edited_line(*arguments, **options):
    result = edited(*arguments, **options)
    assert not result.left_to_user
    return wording.shell_line(result.argv, result.env)


# fmt: off
LINES = [
    (OMPI4, "mpirun -n 5 ./app", YIELD, "mpirun --mca mpi_yield_when_idle 1 -n 5 ./app"),
    (OMPI4, "mpirun -mca mpi_yield_when_idle 0 ./app", YIELD, "mpirun -mca mpi_yield_when_idle 1 ./app"),
    (OMPI4, "mpirun -x OMPI_MCA_mpi_yield_when_idle=0 ./app", YIELD, "mpirun -x OMPI_MCA_mpi_yield_when_idle=1 ./app"),
    (OMPI4, "mpirun ./app --bind-to core", UNBIND, "mpirun --bind-to none ./app --bind-to core"),
    (OMPI4, "mpirun --new-switch ./app -n 3", UNBIND, "mpirun --bind-to none --new-switch ./app -n 3"),
    (OMPI4, "mpirun -bind-to core ./app", UNBIND, "mpirun -bind-to none ./app"),
    (OMPI4, "mpirun --cpu-set 0 --bind-to core:overload-allowed ./app", ONE_CORE, "mpirun --bind-to core ./app"),
    (OMPI4, "mpirun --map-by core ./app", FOUR_CORES, "mpirun --map-by slot:PE=4 ./app"),
    (OMPI4, "mpirun --map-by socket:pe=1 ./app", FOUR_CORES, "mpirun --map-by socket:PE=4 ./app"),
    (OMPI4, "mpirun --map-by ppr:2:node ./app", FOUR_CORES, "mpirun --map-by ppr:2:node:PE=4 ./app"),
    (OMPI4, "mpirun --map-by slot:OVERSUBSCRIBE ./app", FOUR_CORES, "mpirun --map-by slot:OVERSUBSCRIBE,PE=4 ./app"),
    (OMPI5, "mpirun --map-by :OVERSUBSCRIBE ./app", FOUR_CORES, "mpirun --map-by slot:OVERSUBSCRIBE:PE=4 ./app"),
    (OMPI5, "mpirun --map-by pe-list=0,1:ordered ./app", UNBIND, "mpirun --bind-to none --map-by slot ./app"),
    (OMPI5, "mpirun --bind-to hwthread ./app", FOUR_CORES, "mpirun --map-by slot:PE=4 --bind-to core ./app"),
    (OMPI4, "mpirun --mca hwloc_base_binding_policy core ./app", UNBIND, "mpirun --mca hwloc_base_binding_policy none ./app"),
    (OMPI4, "mpirun -x OMP_NUM_THREADS=4 ./app : -x OMP_NUM_THREADS=2 ./app", ONE_THREAD,
     "mpirun -x OMP_NUM_THREADS=1 ./app : -x OMP_NUM_THREADS=1 ./app"),
    (MPICH, "mpiexec -bind-to=core -n 2 ./app", FOUR_CORES, "mpiexec -bind-to=core:4 -n 2 ./app"),
    (MPICH, "mpiexec -bind-to user:0,0 ./app", ONE_CORE, "mpiexec -bind-to core ./app"),
    (MPICH, "mpiexec -genv OMP_NUM_THREADS 4 ./app", ONE_THREAD, "mpiexec -genv OMP_NUM_THREADS 1 ./app"),
    (MPICH, "mpiexec -env OMP_NUM_THREADS=4 ./app", ONE_THREAD, "mpiexec -env OMP_NUM_THREADS=1 ./app"),
    (MPICH, "mpiexec -genvnone ./app", ONE_THREAD, "mpiexec -env OMP_NUM_THREADS 1 -genvnone ./app"),
    (MPICH, "mpiexec env OMP_NUM_THREADS=4 ./app", ONE_THREAD, "mpiexec env OMP_NUM_THREADS=1 ./app"),
    (MPICH, "mpiexec numactl -C 0 ./app", ONE_CORE, "mpiexec -bind-to core ./app"),
    (MPICH, "mpiexec ./app --kokkos-num-threads=8", Remedy(threads={thread_pools.KOKKOS: 2}), "mpiexec ./app --kokkos-num-threads=2"),
    (INTEL, "mpirun -n 2 ./app", UNBIND, "I_MPI_PIN=0 mpirun -n 2 ./app"),
    (SLURM, "srun -n2 -c1 ./app", FOUR_CORES, "srun --cpu-bind=cores -n2 -c4 ./app"),
    (SLURM, "srun --cpu-bind=map_cpu:0,0 ./app", ONE_CORE, "srun --cpu-bind=cores ./app"),
    (SLURM, "srun -O -n 8 ./app", YIELD, "OMPI_MCA_mpi_yield_when_idle=1 srun -O -n 8 ./app"),
    (SLURM, "srun --export=NONE ./app", ONE_THREAD, "OMP_NUM_THREADS=1 srun --export=OMP_NUM_THREADS ./app"),
]
# fmt: on


@pytest.mark.parametrize(("software", "line", "remedy", "expected"), LINES)
def test_a_line_that_is_the_command(software, line, remedy, expected):
    assert edited_line(software, line, remedy) == expected


@pytest.mark.parametrize(
    ("software", "remedy", "variable"),
    [
        (OMPI4, UNBIND, "OMPI_MCA_hwloc_base_binding_policy=none"),
        (OMPI5, UNBIND, "PRTE_MCA_hwloc_default_binding_policy=none"),
        (OMPI5, FOUR_CORES, "PRTE_MCA_rmaps_default_mapping_policy=slot:PE=4"),
        (OMPI4, YIELD, "OMPI_MCA_mpi_yield_when_idle=1"),
        (MPICH, FOUR_CORES, "HYDRA_BINDING=core:4"),
    ],
)
def test_a_line_inside_a_script_is_cured_by_variables(software, remedy, variable):
    assert (
        edited_line(software, "mpirun ./app", remedy, command="ctest -j8")
        == f"{variable} ctest -j8"
    )


def test_a_flag_inside_a_script_is_left_to_the_user():
    result = edited(OMPI4, "mpirun --bind-to core ./app", UNBIND, command="./job.sh")
    assert result.left_to_user == ["change the launch line to `mpirun --bind-to none ./app`"]


def test_open_mpi_5_takes_a_pattern_only_as_a_flag():
    result = edited(OMPI5, "mpirun ./app", FOUR_CORES, command="./job.sh", hosts=2)
    line = "mpirun --map-by ppr:2:node:PE=4 ./app"
    assert (result.env, result.left_to_user) == ({}, [f"change the launch line to `{line}`"])


def test_a_variable_that_a_script_sets_is_left_to_the_user():
    result = edited(
        MPICH, "mpirun ./app", ONE_THREAD, command="./job.sh", settings={"OMP_NUM_THREADS": "4"}
    )
    assert result.left_to_user == [
        "where a script sets OMP_NUM_THREADS=4, change it to OMP_NUM_THREADS=1"
    ]


def test_a_variable_that_the_text_of_a_shell_command_sets():
    command = "sh -c 'OMP_NUM_THREADS=4 mpirun ./app'"
    line = edited_line(
        MPICH, "mpirun ./app", ONE_THREAD, command=command, settings={"OMP_NUM_THREADS": "4"}
    )
    assert line == "sh -c 'OMP_NUM_THREADS=1 mpirun ./app'"


def test_words_in_front_of_the_launcher_are_kept_unless_they_pin():
    command = "timeout 60 taskset -c 0 mpirun ./app"
    assert (
        edited_line(OMPI4, "mpirun ./app", UNBIND, command=command)
        == "timeout 60 mpirun --bind-to none ./app"
    )


def test_open_mpi_is_told_to_forward_a_variable_to_other_nodes():
    line = edited_line(OMPI4, "mpirun ./app : ./app", ONE_THREAD, hosts=2)
    assert line == "OMP_NUM_THREADS=1 mpirun -x OMP_NUM_THREADS ./app : -x OMP_NUM_THREADS ./app"


def test_a_variable_is_unset_as_null():
    places = {"OMP_PLACES": "{0}"}
    line = edited_line(
        MPICH, "mpirun ./app", Remedy(unpin_openmp=True), settings=places, caller=places
    )
    assert line == "env -u OMP_PLACES mpirun ./app"


@given(
    st.sampled_from([OpenMpi, Hydra, Srun]),
    st.lists(
        st.sampled_from(["-n", "-n4", "--mca", "-genv", "a=b", ":", "--", "-", "", "-x"])
        | st.text()
    ),
)
def test_any_line_comes_back_as_typed(launcher, words):
    assert LaunchLine(["mpirun", *words], launcher.grammar).words() == ["mpirun", *words]


NEW_SLURM = Software("srun", "24.05.4")
BOUND_BY_SLURM = {"SLURM_CPU_BIND": "quiet,mask_cpu:0x1,0x2", "SLURM_CPU_BIND_TYPE": "mask_cpu:"}

# fmt: off
RIVALS = [
    (MPICH, "mpiexec numactl --interleave all ./app", ONE_CORE, "mpiexec -bind-to core numactl --interleave all ./app"),
    (MPICH, "mpiexec numactl -N 0 -m 0 ./app", ONE_CORE, "mpiexec -bind-to core numactl -m 0 ./app"),
    (MPICH, "mpiexec numactl -m 0 ./app", Remedy(numa_node_each=True, unbind_memory=True), "mpiexec -bind-to numa ./app"),
    (MPICH, "mpiexec ./app taskset -c 0 x", ONE_CORE, "mpiexec -bind-to core ./app taskset -c 0 x"),
    (OMPI5, "mpirun -n 2 -v ./app", UNBIND, "mpirun -v --bind-to none -n 2 ./app"),
    (OMPI5, "mpirun -mca mapby numa ./app", FOUR_CORES, "mpirun --map-by slot:PE=4 -mca mapby numa ./app"),
    (OMPI5, "mpirun --mca hwloc_base_binding_policy core ./app", UNBIND, "mpirun --bind-to none --mca hwloc_base_binding_policy core ./app"),
    (OMPI5, "mpirun ./app --bind-to core", UNBIND, "PRTE_MCA_hwloc_default_binding_policy=none mpirun ./app --bind-to core"),
    (OMPI5, "mpirun --oversubscribe ./app --bind-to core", ONE_CORE, "mpirun --bindto=core --oversubscribe ./app --bind-to core"),
    (OMPI5, "mpirun --map-by core:span ./app", FOUR_CORES, "mpirun --map-by slot:PE=4 ./app"),
    (OMPI5, "mpirun -H a,b --oversubscribe ./app", FOUR_CORES, "mpirun --map-by ppr:2:node:PE=4 -H a,b --oversubscribe ./app"),
    (SLURM, "srun -n2 -G1 --cpus-per-gpu=2 ./app", FOUR_CORES, "srun --cpu-bind=cores --cpus-per-task=4 -n2 -G1 ./app"),
    (NEW_SLURM, "srun -n2 --tres-per-task=gres/gpu=1,cpu=1 ./app", FOUR_CORES, "srun --cpu-bind=cores -n2 --tres-per-task=gres/gpu=1,cpu=4 ./app"),
    (SLURM, "srun -n1 -c1 ./app : -n1 ./app", FOUR_CORES, "srun --cpu-bind=cores -n1 -c4 ./app : --cpu-bind=cores --cpus-per-task=4 -n1 ./app"),
    (SLURM, "srun -n2 -lOc1 ./app", FOUR_CORES, "srun --cpu-bind=cores -n2 -lc4 ./app"),
    (SLURM, "srun -n2 --hint=nomultithread ./app", UNBIND, "srun --cpu-bind=none --threads-per-core=1 -n2 ./app"),
]
# fmt: on


@pytest.mark.parametrize(("software", "line", "remedy", "expected"), RIVALS)
def test_conflicting_options_go_and_other_words_stay(software, line, remedy, expected):
    assert edited_line(software, line, remedy) == expected


@pytest.mark.parametrize(
    ("software", "given", "variables"),
    [
        (SLURM, {}, {"SRUN_CPUS_PER_TASK": "4"}),
        (
            Software("srun", "23.02.7"),
            {"SLURM_TRES_PER_TASK": "cpu:1"},
            {"SLURM_TRES_PER_TASK": "cpu:4"},
        ),
        (NEW_SLURM, {}, {"SLURM_CPUS_PER_TASK": "4"}),
        (
            NEW_SLURM,
            {"SLURM_CPUS_PER_TASK": "1", "SLURM_TRES_PER_TASK": "cpu=1"},
            {"SLURM_CPUS_PER_TASK": "4", "SLURM_TRES_PER_TASK": "cpu=4"},
        ),
    ],
)
def test_srun_in_a_script_gets_variables_that_it_reads_and_that_agree(software, given, variables):
    """Slurm's own account of the binding is in the ranks' variables, and no script set it."""
    settings = given | BOUND_BY_SLURM
    result = edited(software, "srun -n2 ./app", FOUR_CORES, "./job.sh", settings, given)
    assert (result.left_to_user, result.env) == ([], variables | {"SLURM_CPU_BIND": "cores"})


def test_what_the_launcher_sets_is_not_laid_on_a_script():
    listed = {"OMPI_MCA_mca_base_env_list": "OMP_NUM_THREADS=4"}
    settings = listed | {"OMP_NUM_THREADS": "4"}
    assert not edited(OMPI4, "mpirun ./app", ONE_THREAD, "./job.sh", settings, listed).left_to_user
    step = dict.fromkeys(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"), "2")
    step |= dict.fromkeys(("SLURM_PROCID", "SLURM_STEP_ID"), "0")
    result = edited(SLURM, "srun -N2 ./app", FOUR_CORES, "./job.sh", step)
    assert (result.left_to_user, result.env["SLURM_NTASKS"]) == ([], "2")


def test_slurm_s_account_of_the_binding_is_not_its_cause():
    launch = Launch(
        launcher=SLURM,
        library=OMPI4,
        words=["srun", "./app"],
        settings=BOUND_BY_SLURM,
        ranks_per_host=2,
    )
    assert "SLURM_CPU_BIND" not in Srun(launch).why_bound()
    by_user = replace(launch, caller_settings={"SLURM_CPU_BIND": "map_cpu:0,0"})
    assert Srun(by_user).why_bound() == "SLURM_CPU_BIND=map_cpu:0,0 sets the binding"
