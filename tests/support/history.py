"""Generated git histories, for bisections."""

import os
import subprocess

IDENTITY = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in (("NAME", "test"), ("EMAIL", "test@localhost"))}  # fmt: skip
SOURCE = """\
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {{
    {yielding}
    MPI_Init(&argc, &argv);
    double mine = {number}, sum{end}
    for (int step = 0; step < atoi(argv[1]); step++)
        MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}}
"""


class History:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        env = {**os.environ, **IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
        argv = ["git", "-C", self.root, *arguments]
        return subprocess.run(
            argv, env=env, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files, subject="A change"):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def state(self):
        """All that a bisection must leave as it is."""
        questions = ("status --porcelain=2 --branch", "diff", "for-each-ref", "worktree list", "config --local --list")  # fmt: skip
        return [self.git(*question.split()) for question in questions]


def losing_its_yield(root, commits, culprit, broken):
    """An Open MPI program that asks for yielding until the commit numbered `culprit`."""
    history, ids = History(root), []
    for number in range(commits):
        yielding = 'setenv("OMPI_MCA_mpi_yield_when_idle", "1", 1);' * (number < culprit)
        source = SOURCE.format(yielding=yielding, number=number, end=";" * (number not in broken))
        ids.append(history.commit({"src/app.c": source}, f"Change {number}"))
    return history, ids
