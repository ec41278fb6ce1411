"""Write an importance result as one self-contained HTML page.

``ImportanceResult.report`` calls ``page.write``. The page's methods paragraph comes from
``methods``.
"""
