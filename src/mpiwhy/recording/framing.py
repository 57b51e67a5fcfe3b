from mpiwhy.recording.format import *  # noqa: F403
from mpiwhy.recording.store import *  # noqa: F403
