"""Says why an MPI job is slow, what that costs, and what cures it."""

__version__ = "0.2.0"
__all__ = ["Finding", "Fix", "Result", "UserError", "check", "load", "run"]

TYPE_CHECKING = False  # every job's start imports this file, and must not wait for the API
if TYPE_CHECKING:
    from mpiwhy.api import Finding, Fix, Result, UserError, check, load, run
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'mpiwhy' has no attribute {name!r}")
        return getattr(__import__("mpiwhy.api", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
