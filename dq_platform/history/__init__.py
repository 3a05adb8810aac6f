"""Looks back over the record: what a rule would have stopped, what a window reached, the audit log and debt."""
