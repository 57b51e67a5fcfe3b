"""The `mpiwhy` command: a small C program, which starts Python only if Python can start."""
