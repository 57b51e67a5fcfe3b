"""Rules on how ranks and threads share CPUs and memory."""
