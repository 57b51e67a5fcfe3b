"""Flux's `flux run`."""
