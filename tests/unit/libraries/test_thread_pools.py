"""Which pools a program has, and how each is sized."""

import subprocess

import pytest

from mpiwhy.libraries import thread_pools
from mpiwhy.libraries.thread_pools import POOLS, linked_pools, resize, size_of
from mpiwhy.linux.linked import linked_libraries


@pytest.mark.parametrize("name", ["libnvomp.so", "libcraymp.so.1", "libomp.so.5", "libomp-a1.so"])
def test_a_vendors_openmp_is_a_pool(name):
    (pool,) = linked_pools([f"/l/{name}", "/l/libomptarget.so", "/l/libompitrace.so.40"])
    assert pool.is_openmp
    assert size_of(pool, {"OMP_NUM_THREADS": "3"}, cpus=8, cores=8) == 3


@pytest.mark.parametrize(
    ("flags", "body", "pool", "threads"),
    [
        ([], "", None, None),
        (["-fopenmp"], "\n#pragma omp parallel\nputs(0);", thread_pools.GOMP, 8),
        ([], "pthread_create(0, 0, 0, 0);", thread_pools.OPENBLAS, 1),
    ],
    ids=["serial", "openmp", "pthreads"],
)
def test_openblas_is_known_by_how_it_was_built(flags, body, pool, threads, tmp_path):
    def build(source, *options):
        subprocess.run(
            ["cc", "-w", "-xc", "-", *options], input=source.encode(), cwd=tmp_path, check=True
        )

    source = f"#include <pthread.h>\n#include <stdio.h>\nvoid dgemm_(void) {{ {body} }}"
    build(source, "-shared", "-fPIC", "-o", "libopenblas.so.0", *flags)
    (tmp_path / "libblas.so").symlink_to("libopenblas.so.0")  # as conda has it
    build("void dgemm_(void); int main(void) { dgemm_(); }", "-L.", "-lblas", "-o", "app")
    found = linked_pools(linked_libraries(f"{tmp_path}/app", {"LD_LIBRARY_PATH": str(tmp_path)}))
    assert found == ([pool] if pool else [])
    assert not pool or size_of(pool, {"OPENBLAS_NUM_THREADS": "1"}, cpus=8, cores=8) == threads


@pytest.mark.parametrize(("name", "found"), [("", []), ("o", []), ("p", [thread_pools.OPENBLAS])])
def test_red_hats_openblas_is_known_by_its_name(name, found):
    assert linked_pools([f"/usr/lib64/libopenblas{name}-r0.3.15.so"]) == found


@pytest.mark.parametrize("pool", [pool for pool in POOLS if pool.sized_by], ids=lambda p: p.name)
def test_a_resized_pool_has_that_size(pool):
    settings = dict.fromkeys(thread_pools.sizing_variables(pool), "7")
    settings |= resize(pool, 3, [["app"]], settings.get)
    assert size_of(pool, settings, cpus=8, cores=8) == 3


def test_the_flag_of_kokkos_is_edited_in_place_of_a_variable():
    program = ["app", "--kokkos-num-threads=8"]
    assert resize(thread_pools.GOMP, 2, [program], {}.get) == {}
    assert thread_pools.flag_settings(program) == {"KOKKOS_NUM_THREADS": "2"}


def test_a_progress_thread_is_turned_off_only_where_it_was_turned_on():
    on = {"MPICH_ASYNC_PROGRESS": "1"}
    assert resize(thread_pools.MPI, 1, [], on.get) == {"MPICH_ASYNC_PROGRESS": "0"}
    assert resize(thread_pools.MPI, 1, [], {}.get) is None
