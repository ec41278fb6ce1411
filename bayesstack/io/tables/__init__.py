"""From a file to a table of numbers, dates and text, allowing for how cohorts are really kept.

``read_cohort`` takes two steps here:

1. ``files.read_sheet`` opens the file with ``delimited``, ``workbook`` or ``typed``. It returns a
   ``Sheet``, which holds the header and the cells as they were written.
2. ``table.read_table`` parses those cells (``cells``), and deals with rows that are not subjects
   (``stray_rows``), decimal marks (``marks``), missing values (``missing``) and dates
   (``date_columns``). It returns a DataFrame.

In these modules a "word" is any cell that is neither a number nor empty, and ``j`` is a column's
position.
"""
