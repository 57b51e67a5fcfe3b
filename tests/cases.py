"""Real faults and healthy jobs on two CPUs. Each is run live, and kept as a stored recording."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    stack: str
    line: str
    rule: str | None = None  # the first problem; None for a healthy job
    fix: str | None = None  # the line that is printed; None if there is only advice
    says: str = ""
    quota: int = 0  # percent of a CPU
    neighbour: str = ""  # runs beside mpiwhy
    lab: str = ""  # cluster, slurm, guest or slurm-guest; see tests/support/labs.py
    allocation: str = ""  # salloc's options, for mpiwhy inside an allocation
    note: bool = False  # the rule fires as a note
    home: dict = field(default_factory=dict)  # files in the user's home
    full: bool = False  # live only under `make test-full`


def two(line):
    return f"sh -c '{line} & {line}; wait'"


OMPI4, OMPI5, MPICH40, MPICH43, MPICH5 = (
    "openmpi-4.1",
    "openmpi-5.0",
    "mpich-4.0",
    "mpich-4.3",
    "mpich-5.0",
)
THROTTLE = "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=1"
OB1 = "--mca pml ob1 --mca btl self,sm"  # spares Open MPI 5 a second of sleep in Init
CHATTY = "./chatty 200 20000"
LAMMPS = "lmp -in melt.lmp -log none -var steps"

# fmt: off
FAULTS = [
    Case("inflated-slots", OMPI4, f"mpiexec.openmpi -H localhost:5 -n 5 {CHATTY}", "busy-wait",
         f"mpiexec.openmpi --mca mpi_yield_when_idle 1 -H localhost:5 -n 5 {CHATTY}",
         "`-H localhost:5` declares enough slots"),
    Case("yield-turned-off", OMPI4,
         f"mpiexec.openmpi --oversubscribe --mca mpi_yield_when_idle 0 -n 4 {CHATTY}", "busy-wait",
         f"mpiexec.openmpi --oversubscribe --mca mpi_yield_when_idle 1 -n 4 {CHATTY}", full=True),
    Case("inflated-slots-5", OMPI5, f"mpiexec {OB1} --bind-to none -H localhost:5 -n 5 {CHATTY}",
         "busy-wait",
         f"mpiexec --mca mpi_yield_when_idle 1 {OB1} --bind-to none -H localhost:5 -n 5 {CHATTY}"),
    Case("spin-mpich-40", MPICH40, f"mpiexec.mpich -n 5 {CHATTY}", "busy-wait",
         says="no working switch"),
    Case("spin-mpich-43", MPICH43, f"mpiexec -n 5 {CHATTY}", "busy-wait",
         says="no working switch", full=True),
    Case("spin-mpich-50", MPICH5, f"mpiexec -n 5 {CHATTY}", "busy-wait",
         f"{THROTTLE} mpiexec -n 5 {CHATTY}"),
    Case("spin-intel", "intel", f"mpiexec -genv I_MPI_THREAD_YIELD 0 -n 5 {CHATTY}", "busy-wait",
         f"I_MPI_SPIN_COUNT=1 mpiexec -genv I_MPI_THREAD_YIELD 2 -n 5 {CHATTY}"),
    Case("polling-loop", MPICH5, "mpiexec -n 5 ./polling 600", "busy-wait",
         f"{THROTTLE} mpiexec -n 5 ./polling 600", "MPI_Test"),
    Case("spin-sessions", MPICH5, "mpiexec -n 5 ./sessions 200", "busy-wait",
         f"{THROTTLE} mpiexec -n 5 ./sessions 200", "MPI_Allreduce_c", full=True),
    Case("spin-two-launches", MPICH5, two("mpiexec -n 2 ./chatty 3000 20000"), "busy-wait",
         f"{THROTTLE} " + two("mpiexec -n 2 ./chatty 3000 20000"), "4 ranks of 2 launches", full=True),
    Case("spin-lammps", OMPI4, f"mpiexec.openmpi -H localhost:4 -n 4 {LAMMPS} 100", "busy-wait",
         f"mpiexec.openmpi --mca mpi_yield_when_idle 1 -H localhost:4 -n 4 {LAMMPS} 100"),
    Case("openmp-per-rank", MPICH40, "mpiexec.mpich -n 2 ./hybrid 600 100000",
         "thread-oversubscription", "OMP_NUM_THREADS=1 mpiexec.mpich -n 2 ./hybrid 600 100000",
         "OpenMP (libgomp)"),
    Case("openmp-set-on-line", OMPI4,
         "mpiexec.openmpi --bind-to none -x OMP_NUM_THREADS=2 -n 2 ./hybrid 600 100000",
         "thread-oversubscription",
         "mpiexec.openmpi --bind-to none -x OMP_NUM_THREADS=1 -n 2 ./hybrid 600 100000", full=True),
    Case("blas-per-rank", MPICH5, "mpiexec -n 2 python blas.py", "thread-oversubscription",
         "OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python blas.py", "OpenBLAS"),
    Case("kokkos-threads", MPICH5, "KOKKOS_NUM_THREADS=2 mpiexec -n 2 ./kokkos_threads 600",
         "thread-oversubscription", "KOKKOS_NUM_THREADS=1 mpiexec -n 2 ./kokkos_threads 600",
         "Kokkos Threads", full=True),
    Case("progress-threads", MPICH43, "MPIR_CVAR_ASYNC_PROGRESS=1 mpiexec -n 2 ./chatty 2000 200000",
         "thread-oversubscription", "MPIR_CVAR_ASYNC_PROGRESS=0 mpiexec -n 2 ./chatty 2000 200000",
         full=True),
    Case("default-binding", OMPI4, "OMP_NUM_THREADS=2 mpiexec.openmpi -n 1 ./hybrid 12000 100000",
         "confined-threads",
         "OMP_NUM_THREADS=2 mpiexec.openmpi --map-by slot:PE=2 -n 1 ./hybrid 12000 100000",
         "Open MPI 4 binds each rank to one core"),
    Case("default-binding-5", OMPI5, f"OMP_NUM_THREADS=2 mpiexec {OB1} -n 1 ./hybrid 12000 100000",
         "confined-threads",
         f"OMP_NUM_THREADS=2 mpiexec --map-by slot:PE=2 {OB1} -n 1 ./hybrid 12000 100000",
         "Open MPI 5 binds each rank to one core", full=True),
    Case("short-lived-threads", MPICH5, "mpiexec -bind-to core -n 1 ./threads 300 1000000 2",
         "confined-threads", "mpiexec -bind-to core:2 -n 1 ./threads 300 1000000 2", "the program"),
    Case("two-lammps", OMPI4, two(f"mpiexec.openmpi -n 1 {LAMMPS} 1000"), "shared-cores",
         "OMPI_MCA_hwloc_base_binding_policy=none " + two(f"mpiexec.openmpi -n 1 {LAMMPS} 1000"),
         full=True),
    Case("two-launches", OMPI4, two("mpiexec.openmpi -n 1 ./chatty 1000 200000"), "shared-cores",
         "OMPI_MCA_hwloc_base_binding_policy=none " + two("mpiexec.openmpi -n 1 ./chatty 1000 200000"),
         "every launch starts from the same core"),
    Case("two-launches-no-mpi", MPICH5, two("mpiexec -bind-to core -n 1 ./burn 1.2"), "shared-cores",
         two("mpiexec -bind-to none -n 1 ./burn 1.2")),
    Case("launch-outside", OMPI4, "mpiexec.openmpi -n 1 ./chatty 1000 200000", "shared-cores",
         "mpiexec.openmpi --bind-to none -n 1 ./chatty 1000 200000", "outside this command",
         neighbour="mpiexec.openmpi -n 1 ./burn 60", full=True),
    Case("proc-bind", MPICH5, "OMP_NUM_THREADS=1 OMP_PROC_BIND=true mpiexec -n 2 ./hybrid 300 100000",
         "shared-cores",
         "OMP_NUM_THREADS=1 OMP_PROC_BIND=true mpiexec -bind-to core -n 2 ./hybrid 300 100000",
         "OMP_PROC_BIND=true"),
    Case("taskset-inside", MPICH5, "mpiexec -n 2 taskset -c 0 ./chatty 300 20000", "shared-cores",
         "mpiexec -bind-to core -n 2 ./chatty 300 20000", "`taskset -c 0`", full=True),
    Case("service-thread", OMPI4, "mpiexec.openmpi -n 1 --bind-to socket ./handoff 200000",
         "helper-thread-drift", "mpiexec.openmpi -n 1 --bind-to core ./handoff 200000"),
    Case("pmix-thread", OMPI4, "mpiexec.openmpi -n 1 --bind-to none ./pmix_calls 120000",
         "helper-thread-drift", "mpiexec.openmpi -n 1 --bind-to core ./pmix_calls 120000", "PMIx"),
    Case("container-quota", MPICH5, "mpiexec -n 2 ./chatty 400 200000", "cpu-quota",
         says="0.5 CPU", quota=50),
    Case("busy-neighbour", OMPI4, "mpiexec.openmpi -n 2 ./chatty 1500 200000", "foreign-load",
         says="burn (pid", neighbour="./burn 60"),
    Case("wrong-launcher", OMPI4, f"mpiexec.mpich -n 2 {CHATTY}", "singleton-ranks",
         f"mpiexec.openmpi -n 2 {CHATTY}"),
    Case("wrong-launcher-reversed", MPICH40, f"mpiexec.openmpi --bind-to none -np 2 {CHATTY}",
         "singleton-ranks", f"mpiexec.mpich -n 2 {CHATTY}"),
    Case("loose-polling-loop", MPICH5, "mpiexec -n 4 python loose_polling.py 1000", "busy-wait",
         f"{THROTTLE} mpiexec -n 4 python loose_polling.py 1000", full=True),
    Case("polling-intel", "intel", "mpiexec -n 4 ./polling 1000", "busy-wait",
         says="No switch makes Intel MPI", full=True),
    Case("set-in-a-wrapper", MPICH5, "mpiexec -n 2 ./two_threads.sh ./hybrid 600 100000",
         "thread-oversubscription", says="where ./two_threads.sh sets OMP_NUM_THREADS=2", full=True),
    Case("pinned-in-a-wrapper", MPICH5, "mpiexec -n 2 ./first_cpu.sh ./chatty 400 20000", "shared-cores",
         says="Remove the pinning from ./first_cpu.sh", full=True),

    Case("old-variable", OMPI5, f"OMPI_MCA_hwloc_base_binding_policy=none mpiexec {OB1} -n 2 ./hello",
         "ignored-setting", f"PRTE_MCA_hwloc_default_binding_policy=none mpiexec {OB1} -n 2 ./hello",
         "no longer reads", note=True),
    Case("old-file-entry", OMPI5, f"mpiexec {OB1} -n 2 ./hello", "ignored-setting",
         f"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe mpiexec {OB1} -n 2 ./hello", "line 2", note=True,
         home={".openmpi/mca-params.conf": "# for the tests\nrmaps_base_oversubscribe = 1\n"}),
    Case("never-forwarded", OMPI4, "OMP_NUM_THREADS=1 mpiexec.openmpi -H node1,node2 --bind-to none ./hello",
         "ignored-setting",
         "OMP_NUM_THREADS=1 mpiexec.openmpi -x OMP_NUM_THREADS -H node1,node2 --bind-to none ./hello",
         "never reached node2", lab="cluster", note=True),
    Case("threads-on-another-node", OMPI4,
         "OMP_NUM_THREADS=1 mpiexec.openmpi -H node2:2 --bind-to none -n 2 ./hybrid 600 100000",
         "thread-oversubscription",
         "OMP_NUM_THREADS=1 mpiexec.openmpi -x OMP_NUM_THREADS -H node2:2 --bind-to none -n 2 ./hybrid 600 100000",
         "OMP_NUM_THREADS=1 never reached these ranks", lab="cluster"),
    Case("one-node-of-two", OMPI4, "mpiexec.openmpi -H node2 -n 1 ./hello : -H node3 -n 1 ./threads 300 1000000 2",
         "confined-threads",
         "mpiexec.openmpi --map-by ppr:1:node:PE=2 -H node2 -n 1 ./hello : -H node3 -n 1 ./threads 300 1000000 2",
         "on node3, 1 of 2 nodes", lab="cluster"),
    Case("srun-forgets-cpus", MPICH5, "OMP_NUM_THREADS=2 srun --mpi=pmi2 --cpu-bind=cores ./hybrid 12000 100000",
         "confined-threads",
         "OMP_NUM_THREADS=2 srun --cpus-per-task=2 --mpi=pmi2 --cpu-bind=cores ./hybrid 12000 100000",
         "does not inherit --cpus-per-task=2", lab="slurm", allocation="-n1 -c2"),
    Case("srun-one-cpu", MPICH5, "OMP_NUM_THREADS=2 srun --mpi=pmi2 -n1 ./hybrid 12000 100000", "confined-threads",
         "OMP_NUM_THREADS=2 srun --cpu-bind=cores --cpus-per-task=2 --mpi=pmi2 -n1 ./hybrid 12000 100000",
         lab="slurm", full=True),
    Case("srun-overcommit", OMPI4, f"srun --mpi=pmix -N1 -n5 -O {CHATTY}", "busy-wait",
         f"OMPI_MCA_mpi_yield_when_idle=1 srun --mpi=pmix -N1 -n5 -O {CHATTY}", "Under srun", lab="slurm",
         allocation="-N1 --exclusive"),
    Case("srun-without-pmi", MPICH5, "srun -N2 ./hello", "singleton-ranks", "srun --mpi=pmi2 -N2 ./hello",
         lab="slurm"),
    Case("quota-v2", MPICH5, "../../../tests/lab/quota.sh 50 mpiexec -n 2 ./burn 6", "cpu-quota",
         says="0.5 CPU", lab="guest", full=True),
    Case("siblings", MPICH5, "mpiexec -bind-to hwthread -n 2 ./burn 25", "smt-sharing",
         "mpiexec -bind-to core -n 2 ./burn 25", "`-bind-to hwthread`", lab="guest", full=True),
    Case("siblings-srun", MPICH5, "srun -n2 ./burn 25", "smt-sharing",
         "srun --cpu-bind=cores --cpus-per-task=2 -n2 ./burn 25", lab="slurm-guest", full=True),
    Case("memory-elsewhere", MPICH5, "OMP_NUM_THREADS=1 mpiexec -n 1 numactl -N 0 -m 1 ./touch_memory 20",
         "numa-placement", "OMP_NUM_THREADS=1 mpiexec -bind-to numa -n 1 ./touch_memory 20",
         "100% on node 1", lab="guest", note=True, full=True),
    Case("across-numa", MPICH5, "OMP_NUM_THREADS=2 OMP_PROC_BIND=spread mpiexec -bind-to user:0+8,2+10 -n 2 ./touch_memory 20",
         "numa-placement", "OMP_NUM_THREADS=2 OMP_PROC_BIND=spread mpiexec -bind-to numa -n 2 ./touch_memory 20",
         lab="guest", note=True, full=True),
]

HEALTHY = [
    Case("copying-and-yielding", OMPI4, "mpiexec.openmpi --oversubscribe -n 4 ./all_to_all 60 8000000"),
    Case("names-of-both-versions", OMPI5,
         f"OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none mpiexec {OB1} -n 2 ./hello"),
    Case("two-nodes", MPICH5, "OMP_NUM_THREADS=1 mpiexec -hosts node2,node3 -n 2 ./chatty 1500 200000", lab="cluster"),
    Case("two-nodes-srun", MPICH5, "srun --mpi=pmi2 -N2 -c2 ./chatty 1500 200000", lab="slurm"),
    Case("a-core-each-on-numa", MPICH5, "OMP_NUM_THREADS=1 mpiexec -bind-to user:0+1,8+9 -n 2 ./touch_memory 20",
         lab="guest", full=True),
    Case("one-rank-per-core", OMPI4, "mpiexec.openmpi -n 2 ./chatty 1500 200000"),
    Case("unbound-but-fitting", MPICH5, "mpiexec -n 2 ./chatty 1500 200000"),
    Case("oversubscribed-and-yielding", OMPI4, "mpiexec.openmpi --oversubscribe -n 5 ./chatty 4000 20000"),
    Case("oversubscribed-and-silent", MPICH43, "mpiexec -n 5 ./chatty 2 100000000"),
    Case("many-ranks-starting", OMPI4, "mpiexec.openmpi --oversubscribe -n 24 ./hello"),
    Case("threads-that-fit", OMPI4,
         "OMP_NUM_THREADS=2 mpiexec.openmpi --map-by slot:PE=2 -n 1 ./hybrid 15000 100000"),
    Case("narrow-main-wide-workers", MPICH5,
         "OMP_NUM_THREADS=2 OMP_PROC_BIND=spread mpiexec -n 1 ./hybrid 15000 100000", full=True),
    Case("surplus-threads-that-work", MPICH5, "mpiexec -n 2 ./threads 1 100000000 4"),
    Case("sleeping-pool", MPICH5, "mpiexec -n 2 ./sleeping_pool 1500"),
    Case("late-writer", MPICH5, "mpiexec -n 2 python late_writer.py", full=True),
    Case("launches-in-turn", OMPI4,
         "sh -c 'for i in 1 2 3; do mpiexec.openmpi -n 2 ./chatty 300 200000; done'"),
    Case("task-farm", MPICH5, "mpiexec -n 2 sh -c './burn 1; ./burn 0.5; true'"),
    Case("quota-not-reached", MPICH5, "mpiexec -n 1 ./chatty 1500 200000", quota=190),
    Case("neighbour-on-a-spare-cpu", OMPI4, "mpiexec.openmpi -n 1 ./chatty 1500 200000",
         neighbour="taskset -c 1 ./burn 60"),
    Case("good-lammps", OMPI4, f"mpiexec.openmpi -n 2 {LAMMPS} 2000"),
    Case("intel-oversubscribed", "intel", "mpiexec -n 5 ./chatty 3000 20000", full=True),
]
# fmt: on
CASES = FAULTS + HEALTHY
