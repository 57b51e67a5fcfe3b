"""How a library is recognised, and what every library answers."""

import pytest

from mpiwhy.libraries import mpi, thread_pools
from mpiwhy.libraries.mpi import LIBRARIES, Software, library_of


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("libmpi_gnu_123.so.12", "cray-mpich"),
        ("libmpi_cray.so.12.0.0", "cray-mpich"),
        ("libmpich_intel.so.3", "cray-mpich"),
        ("libopen_mpi.so.0", "openmpi"),
    ],
)
def test_an_mpi_library_is_known_by_its_file(name, family):
    others = ["/l/libmpi_gtl_cuda.so.0", "/l/libmpifort_gnu_123.so.12", "/l/libmpi_mpifh.so.40"]
    assert mpi.library_among([*others, f"/l/{name}"]) == f"/l/{name}"
    assert mpi.family_of(name) == (family,)
    assert thread_pools.pool_of(name, "") == thread_pools.MPI


@pytest.mark.parametrize("version", [None, "2.3", "4.1", "5.0", "2021.19"])
@pytest.mark.parametrize("name", LIBRARIES)
def test_a_librarys_switches_do_what_it_says(name, version):
    library = library_of(Software(name, version))
    assert library.label.startswith(library.title)
    assert library.is_set_to_yield(library.yield_switch) == bool(library.yield_switch)
    assert library.with_shared_memory(library.without_network) == {}
    assert library.why_pinned(library.without_pinning({})) is None
    assert library.why_spinning({}, "mpirun").endswith(".")


@pytest.mark.parametrize("software", [None, Software("libmpi.so.7", None)])
def test_an_unknown_library_gets_no_switch_of_another(software):
    library = library_of(software)
    assert library.yield_switch == library.sleep_switch(1) == library.without_network == {}
    assert library.fewer_fences == library.needed_fences == library.without_pinning({}) == {}
    assert not library.is_set_to_yield({"OMPI_MCA_mpi_yield_when_idle": "1"})
