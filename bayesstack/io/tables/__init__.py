"""From a file to a table of numbers, dates and text, as cohorts are really kept."""
