from mpiwhy.recording.reader import *  # noqa: F403
from mpiwhy.recording.store import *  # noqa: F403
