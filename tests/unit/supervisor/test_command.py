import os
import subprocess

from mpiwhy import __version__
from mpiwhy.supervisor.start.command import own_command


def test_mpiwhy_starts_itself_whatever_python_variables_the_job_has():
    env = os.environ | {"PYTHONHOME": "/nowhere", "PYTHONEXECUTABLE": "/nowhere/python"}
    said = subprocess.check_output([*own_command(env), "--version"], env=env, text=True)
    assert said == f"mpiwhy {__version__}\n"
