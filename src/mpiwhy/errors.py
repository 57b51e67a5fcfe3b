"""Errors that reach the user as a message and a next step, with no traceback."""

OWN_FAULT = "mpiwhy itself failed there"  # the cause of a part that was lost to a fault of ours


class UserError(Exception):
    def __init__(self, problem: str, next_step: str, status: int = 2) -> None:
        super().__init__(f"{problem}\n{next_step}")
        self.problem = problem
        self.next_step = next_step
        self.status = status
