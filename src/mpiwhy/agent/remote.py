"""The agent of a node other than mpiwhy's own. A rank starts it; see probe/c/agent_start.c."""

import os
import stat
from collections.abc import Callable

from mpiwhy.agent import control_file, socket
from mpiwhy.agent.agent import Agent, describe_node, note_failure
from mpiwhy.linux import procfs
from mpiwhy.probe import OPTION_STACKS
from mpiwhy.recording.records import Closed
from mpiwhy.recording.writer import Writer

_LISTENER, _STEP_LOCK, _HANDED_OVER = 3, 4, 5


def _is_socket(descriptor: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def serve(run_id: str, directory: str, options: str, equip: Callable[[Agent], object]) -> None:
    handed_over = socket.adopt(_HANDED_OVER) if _is_socket(_HANDED_OVER) else None
    step_lock = socket.adopt(_STEP_LOCK) if _is_socket(_STEP_LOCK) else None
    writer = Writer(directory, describe_node(run_id))
    try:
        agent = Agent(
            writer, socket.adopt(_LISTENER), os.environ, takes_stacks=OPTION_STACKS in options
        )
        equip(agent)
        requests = control_file.Reader(directory, run_id)

        def is_done() -> bool:
            requests.carry_out(agent.stacks, agent.table.processes)
            return agent.ranks_are_leaving()

        if handed_over:
            agent.server.take_over(handed_over)
        agent.watch(until=is_done)
        if step_lock:
            step_lock.close()
        agent.server.close()  # from here on, a new rank starts a new agent
        agent.watch(until=is_done)
        agent.finish()
        requests.carry_out_last()
    except Exception as error:
        note_failure(writer, error)
    writer.add(Closed(procfs.now()))
    writer.close()
    os._exit(0)  # this also ends the wait of the last rank
