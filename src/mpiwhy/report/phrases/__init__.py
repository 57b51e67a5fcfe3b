"""What the reports say, in plain text. A format adds only its layout and its escapes."""
