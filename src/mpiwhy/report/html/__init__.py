"""The report as one HTML file: a module for each chart, and the templates."""
