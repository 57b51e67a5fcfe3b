"""The pools among a program's libraries, and how many threads each would start."""

from mpiwhy.libraries.thread_pools import asked_size, flag_settings, linked_pools, size_of

__all__ = ["asked_size", "flag_settings", "linked_pools", "size_of"]
