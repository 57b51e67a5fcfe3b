"""Text that a job or a tool wrote: folding a log, and reading scheduler traces."""
