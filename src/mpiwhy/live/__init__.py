"""Acts on a run while it goes on, by the same rules that judge it afterwards."""
