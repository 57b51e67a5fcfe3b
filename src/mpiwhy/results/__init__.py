"""What mpiwhy concludes, as data. Nothing here shows it."""
