"""Files and pickles: their records, and all code that knows an older format.

See docs/file-format.md.
"""
