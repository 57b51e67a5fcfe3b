from mpiwhy.recording.store import *  # noqa: F403
