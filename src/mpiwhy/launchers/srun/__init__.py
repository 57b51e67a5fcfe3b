"""Slurm's srun."""
