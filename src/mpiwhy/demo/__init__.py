"""The job that `mpiwhy demo` runs."""
