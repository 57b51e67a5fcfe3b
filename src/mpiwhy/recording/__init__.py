"""The stored format: typed records, their writer and their reader."""
