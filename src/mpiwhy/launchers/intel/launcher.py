"""Intel MPI's mpirun: Hydra's options, with pinning of its own that is on by default."""

from mpiwhy.launchers.hydra.launcher import Hydra

_PINNING = ("I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST", "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST")
_OFF = ("0", "off", "no", "disable")


class Intel(Hydra):
    @property
    def pins(self) -> bool:
        return self.launch.settings.get("I_MPI_PIN", "").lower() not in _OFF

    def sets_itself(self, name: str) -> bool:
        by_flag = name == "I_MPI_PIN_DOMAIN" and bool(self.line.find("cpu-bind"))
        return by_flag or super().sets_itself(name)

    def _set_domain(self, domain: str) -> None:
        self.line.drop("cpu-bind")
        self.set_variables(dict.fromkeys((*_PINNING[1:], "I_MPI_PIN")))
        self.set_variable("I_MPI_PIN_DOMAIN", domain)

    def bind_to_numa(self) -> None:
        self._set_domain("numa")

    def bind(self, cores: int) -> None:
        # A domain's size counts hardware threads; `auto` shares the node out evenly.
        self._set_domain("core" if cores == 1 else "auto")

    def unbind(self) -> None:
        self.line.drop("cpu-bind")
        self.set_variable("I_MPI_PIN", "0")

    def why_bound(self) -> str | None:
        if not self.pins:
            return None
        if options := self.line.find("cpu-bind"):
            return f"`{options[0]}` sets the binding"
        if source := next(filter(None, map(self.setting, _PINNING)), None):
            return f"{source} sets the binding"
        return "Intel MPI pins by default, dividing the node among the ranks of each launch"
