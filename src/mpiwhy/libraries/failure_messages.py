"""Lines that launchers, schedulers, shells and run-time libraries print only when a job fails.

Each is matched in its own form, so that a program which merely says "error" matches none.
"""
# ruff: noqa: E501  (a table reads best with one message to a row)

from typing import NamedTuple

MEMORY = "ran out of memory"
TIME_LIMIT = "reached its time limit"
LOST_NODE = "lost a node"
CANCELLED = "was cancelled"
CRASH = "had a process that crashed"
ABORT = "was aborted"
EXCEPTION = "raised an exception"
NO_START = "could not start"
NO_RESOURCE = "could not set up its network"
KILLED = "had a process that was killed"
BAD_EXIT = "had a process that ended badly"

# Within a row the first line of the log counts. What a later row tells follows from the others.
CAUSES_FIRST = (
    (MEMORY, TIME_LIMIT, LOST_NODE),
    (CANCELLED, CRASH, ABORT, EXCEPTION, NO_START, NO_RESOURCE),
    (KILLED,),
    (BAD_EXIT,),
)


class FailureMessage(NamedTuple):
    failure: str  # follows "the job"
    mark: str  # in every such line, and quick to look for
    pattern: str  # searched for in the line without its label


_SLURM_END = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ "
_SRUN_TASKS = r"srun: error: \S+: (?:Step\S+ )?tasks? [\d,-]+: "
_FAULTS = "Segmentation fault|Bus error|Floating point exception|Illegal instruction|Aborted"
_BY_A_SHELL = r"^(?:\S+: line \d+: +\d+ )"
_LAUNCHER = r"(?:mpirun|mpiexec|srun|aprun)[\w.]*"

# fmt: off
_OF_SCHEDULERS = (
    (MEMORY, "kill event", r"Detected [1-9]\d* oom.kill event"),
    (MEMORY, "Out Of Memory", _SRUN_TASKS + "Out Of Memory"),
    (MEMORY, "xceeded", r"error: (?:Exceeded (?:job|step) memory limit$|.* exceeded (?:virtual )?memory limit \()"),
    (MEMORY, "Killed process", r"[Oo]ut of memory: Killed process \d+"),
    (TIME_LIMIT, "DUE TO TIME LIMIT", _SLURM_END + r"CANCELLED AT \S+ DUE TO TIME LIMIT"),
    (LOST_NODE, "DUE TO NODE FAILURE", _SLURM_END + r"CANCELLED AT \S+ DUE TO NODE FAILURE"),
    (LOST_NODE, "Node failure on", r"srun: error: Node failure on \S"),
    (CANCELLED, "CANCELLED AT", _SLURM_END + r"CANCELLED AT \d"),
    (CANCELLED, "has been revoked", r"srun: Job allocation \d+ has been revoked"),
    (CANCELLED, "forcing job termination", r"srun: forcing job termination"),
    (CRASH, "srun: error: ", _SRUN_TASKS + f"(?:{_FAULTS})"),
    (NO_START, "srun: error: ", r"srun: error: (?:Unable to (?:allocate resources|create step)|Application launch failed)"),
    (NO_START, "execve(): ", r"error: execve\(\): \S"),
    (NO_START, "srun: un", r"^srun: unrecognized option"),
    (NO_START, "submission failed", r"sbatch: error: Batch job submission failed"),
    (KILLED, "srun: error: ", _SRUN_TASKS + "(?:Killed|Terminated)"),
    (BAD_EXIT, "srun: error: ", _SRUN_TASKS + r"\w"),
    (BAD_EXIT, "Job step aborted", r"srun: Job step aborted"),
    (BAD_EXIT, "FAILED (non-zero", _SLURM_END + "FAILED "),
    (BAD_EXIT, "UNCORRECTABLE", _SLURM_END + "UNCORRECTABLE MEMORY ERROR"),
    (BAD_EXIT, "(exit code", r"^State: (?:FAILED|TIMEOUT|OUT_OF_MEMORY|CANCELLED|NODE_FAIL) \(exit code"),
    (MEMORY, "PBS: job killed", r"=>> PBS: job killed: [pv]*mem "),
    (TIME_LIMIT, "PBS: job killed", r"=>> PBS: job killed: (?:walltime|cput) "),
    (KILLED, "PBS: job killed", r"=>> PBS: job killed: "),
    (MEMORY, "TERM_MEMLIMIT", r"^TERM_MEMLIMIT: job killed"),
    (TIME_LIMIT, "TERM_RUNLIMIT", r"^TERM_RUNLIMIT: job killed"),
    (CANCELLED, ": job killed", r"^TERM_[A-Z_]+: job killed"),
    (BAD_EXIT, "Exited with exit code", r"^Exited with exit code [1-9]\d*\.$"),
)
_OF_OPEN_MPI = (
    (TIME_LIMIT, "user-provided time limit", r"^The user-provided time limit for job execution has been"),
    (LOST_NODE, "RTE has lost communication", r"^[OP]RTE has lost communication with a remote daemon"),
    (CRASH, "Process received signal", r"\*\*\* Process received signal \*\*\*"),
    (ABORT, "MPI_ABORT was invoked", r"MPI_ABORT was invoked on rank \d"),
    (ABORT, "*** An error occurred", r"\*\*\* An error occurred in \w"),
    (NO_START, "MPI_INIT failed", r"^It looks like MPI_INIT failed for some reason"),
    (NO_START, "PMI2_Init failed", r"^PMI2_Init failed to in"),
    (NO_START, "direct launched using", r"^The application appears to have been direct launched using"),
    (NO_START, "not enough slots", r"^There are not enough slots available in the system"),
    (NO_START, "already filled", r"^All nodes which are allocated for this job are already filled"),
    (NO_START, " was unable to ", r"^\S+ was unable to (?:launch|start|find) the specified (?:application|executable)"),
    (NO_START, "RTE was unable to ", r"^(?:Open |O|P)RTE was unable to (?:open the hostfile|reliably start)"),
    (NO_START, "daemon has unexpectedly failed", r"^An? [OP]RTE daemon has unexpectedly failed"),
    (NO_START, "attempt to run as root", r"^\S+ has detected an attempt to run as root"),
    (NO_START, "While computing bindings", r"^While computing bindings, we found no available cpus"),
    (NO_START, "A request was made to bind", r"^A request was made to bind (?:to )?that would (?:result in|require)"),
    (NO_START, "Your job failed to map", r"^Your job failed to map"),
    (NO_START, "Error: unknown option", f"^{_LAUNCHER}: Error: unknown option"),
    (NO_START, "An unrecognized option", r"^An unrecognized option was included on the \S+ command line"),
    (KILLED, "noticed that ", r"^\S+ noticed that (?:process rank \d+ with PID|the job aborted)"),
    (BAD_EXIT, "has exited due to ", r"^\S+ has exited due to (?:process rank \d|a process exiting)"),
    (BAD_EXIT, "exited with non-zero", r"^\S+ detected that one or more processes exited with non-zero"),
    (BAD_EXIT, "the job has been aborted", r"Per user-direction, the job has been aborted"),
    (BAD_EXIT, "FORCE-TERMINATE AT", r"\] FORCE-TERMINATE AT "),
)
_OF_MPICH = (  # with Intel MPI and Cray's PALS
    (TIME_LIMIT, "APPLICATION TIMED OUT", r"\] APPLICATION TIMED OUT"),
    (TIME_LIMIT, "job ending due to", r"job ending due to application timeout"),
    (CANCELLED, "Sending Ctrl-C", r"\] Sending Ctrl-C to processes as requested"),
    (CRASH, "EXIT STRING", f"APPLICATION TERMINATED WITH THE EXIT STRING: (?:{_FAULTS})"),
    (CRASH, "KILLED BY SIGNAL", rf"^= +KILLED BY SIGNAL: \d+ \((?:{_FAULTS})"),
    (ABORT, "called MPI_Abort", r"application called MPI_Abort\("),
    (ABORT, "Abort(", r"\bAbort\(\d+\)(?: on node \d|: Fatal error)"),
    (ABORT, "Fatal error in ", r"Fatal error in (?:P?MPI|internal)_\w+: "),
    (NO_START, "execvp error on file", r"\): execvp error on file "),
    (NO_START, "error parsing parameters", r"^\[mpiexec@.*\): error parsing parameters"),
    (KILLED, "EXIT STRING", r"APPLICATION TERMINATED WITH THE EXIT STRING: "),
    (KILLED, "KILLED BY SIGNAL", r"^= +KILLED BY SIGNAL: \d"),
    (KILLED, "died from signal", r"(?:^|: )rank \d+ died from signal \d"),
    (BAD_EXIT, "exited with code", r"(?:^|: )rank \d+ exited with code [1-9]"),
    (BAD_EXIT, "BAD TERMINATION", r"^= +BAD TERMINATION OF ONE OF YOUR APPLICATION"),
    (BAD_EXIT, "error waiting for completion", r"^\[mpiexec@.*\): .*error waiting for completion"),
)
_OF_PROGRAMS = (  # their shells, loaders and run-time libraries
    (MEMORY, "std::bad_alloc", r"terminate called after throwing an instance of 'std::bad_alloc'"),
    (MEMORY, "MemoryError", r"^(?:[\w.]*[._])?(?:Array|OutOf)?MemoryError(?::|$)"),
    (CRASH, "Caught signal ", r"(?:\] Caught signal \d+ \(|PETSC ERROR: Caught signal number)"),
    (CRASH, "Program received signal", r"^Program received signal SIG[A-Z]+: "),
    (CRASH, "Fatal Python error", r"^Fatal Python error: "),
    (CRASH, "(core dumped)", rf"(?:{_FAULTS}) +\(core dumped\)"),
    *((CRASH, fault, f"{_BY_A_SHELL}{fault} ") for fault in _FAULTS.split("|")),
    (CRASH, "Segmentation fault", r"^Segmentation fault$"),
    (CRASH, "Bus error", r"^Bus error$"),
    (ABORT, "' failed.", r":\d+: .*: Assertion `.*' failed\.$"),
    (ABORT, "forrtl: ", r"forrtl: (?:severe|error) \(\d+\): "),
    (ABORT, "Fortran runtime error", r"^Fortran runtime error: "),
    (ABORT, "ERROR STOP", r"^ERROR STOP\b"),
    (ABORT, "Error termination", r"^Error termination\. Backtrace:"),
    (EXCEPTION, "terminate called", r"terminate called (?:after throwing an instance|without an active)"),
    (EXCEPTION, "Traceback (most", r"(?:^|\]:? |\| )Traceback \(most recent call last\):"),
    (NO_START, "error while loading shared", r"\S: error while loading shared libraries: \S"),
    (NO_START, "symbol lookup error", r"\S: symbol lookup error: \S"),
    (NO_START, "' not found (required by", r": version `\S+' not found \(required by "),
    (NO_START, "not found", f": {_LAUNCHER}: (?:command )?not found$"),
    (NO_RESOURCE, "Please set max locked", r"UCX +ERROR .* failed: .*Please set max locked memory"),
    (KILLED, "Killed", f"{_BY_A_SHELL}Killed |^Killed$"),
    (BAD_EXIT, "tests FAILED:", r"^The following tests FAILED:$"),
    (BAD_EXIT, "mpiwhy: failed", r"^mpiwhy: failed(?: in|, with) \d"),
)
# fmt: on
FAILURE_MESSAGES = tuple(
    FailureMessage(*row) for row in (*_OF_SCHEDULERS, *_OF_OPEN_MPI, *_OF_MPICH, *_OF_PROGRAMS)
)
# Python prints a traceback after these, and goes on.
BEFORE_A_HARMLESS_TRACEBACK = ("Exception ignored ", "--- Logging error ---")
