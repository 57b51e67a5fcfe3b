from mpiwhy.supervisor.start.options import *  # noqa: F403
