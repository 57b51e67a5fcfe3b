"""Goes once experiments/ imports `mpiwhy.agent.stop`."""

from mpiwhy.agent.stop import stop_command

__all__ = ["stop_command"]
