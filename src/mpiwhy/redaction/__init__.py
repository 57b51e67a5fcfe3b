"""Replaces hosts, users, paths and addresses in a recording, before anything is said of it."""
