from mpiwhy.supervisor.start.command import *  # noqa: F403
