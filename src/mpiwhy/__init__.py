"""Says why an MPI job is slow, what that costs, and which launch line cures it."""

__version__ = "0.1.0"
