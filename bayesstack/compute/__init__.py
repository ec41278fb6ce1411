"""How array code is run: on which machine, compiled or not, and over which items and rows."""
