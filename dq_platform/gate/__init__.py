"""Where each row goes, which rules are in force, and what may be served. Reads verdicts, and never makes them."""
