"""Open MPI."""

from mpiwhy.libraries.base import MpiLibrary, Settings, including

_BTL = "OMPI_MCA_btl"


class OpenMpiLibrary(MpiLibrary):
    name = "openmpi"
    title = "Open MPI"
    version_text = r"Open MPI v?(\d[\w.]*)"
    file = r"libopen_mpi\.|.*\.so\.40(\.|$)"  # from version 6, the first lies below both its ABIs
    is_told_to_yield = True
    needed_fences = {"init": 2, "finalize": 1}
    # Drops the barriers of Init. The switch for its data exchange is racy in 5.0.
    fewer_fences = {"OMPI_MCA_async_mpi_init": "1"}

    @property
    def yield_switch(self) -> dict[str, str]:
        return {"OMPI_MCA_mpi_yield_when_idle": "1"}

    def sleep_switch(self, nanoseconds: int) -> dict[str, str]:
        if self.release < (5,):
            return {}
        return {
            "OMPI_MCA_threads_pthreads_nanosleep_time": str(nanoseconds),
            "OMPI_MCA_threads_pthreads_yield_strategy": "nanosleep",
        }

    def why_spinning(self, settings: Settings, launcher: str) -> str:
        return f"Under {launcher}, Open MPI never turns on yielding by itself."

    @property
    def _shared_memory_btl(self) -> str:
        return "sm" if self.release >= (5,) else "vader"

    @property
    def without_network(self) -> dict[str, str]:
        return {_BTL: f"self,{self._shared_memory_btl}", "OMPI_MCA_pml": "ob1"}

    def _shared_memory_changes(self, settings: Settings) -> dict[str, str | None]:
        if _BTL not in settings:
            return {}
        return {_BTL: including(settings[_BTL], self._shared_memory_btl, "vader", "sm")}
