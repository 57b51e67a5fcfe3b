"""The process that stands between the job and its console, under --watch-output."""
