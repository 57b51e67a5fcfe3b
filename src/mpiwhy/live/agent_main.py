"""What a node's agent does beside observing. It is imported before the job starts."""

from __future__ import annotations

from mpiwhy import debug
from mpiwhy.probe import OPTION_CURE, OPTION_DEBUG, OPTION_SLEEP, OPTION_YIELD

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.agent.agent import Agent


def equip(agent: Agent, options: str) -> None:
    if any(option in options for option in (OPTION_CURE, OPTION_YIELD, OPTION_SLEEP)):
        from mpiwhy.live.cure.controller import Cure

        agent.collectors.add(Cure(agent, acts=OPTION_CURE in options))


def main(run_id: str, directory: str, options: str) -> None:
    """The agent of another node than mpiwhy's own; see probe/generate.py."""
    if OPTION_DEBUG in options:
        from mpiwhy.supervisor.debug_files import send_stderr_to_recording

        send_stderr_to_recording(directory, run_id)
        debug.turn_on()
    from mpiwhy.agent.remote import serve

    serve(run_id, directory, options, lambda agent: equip(agent, options))
