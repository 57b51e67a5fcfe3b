"""Errors that reach the user as a message and a next step, with no traceback."""


class UserError(Exception):
    def __init__(self, problem: str, next_step: str, status: int = 2) -> None:
        super().__init__(f"{problem}\n{next_step}")
        self.problem = problem
        self.next_step = next_step
        self.status = status
