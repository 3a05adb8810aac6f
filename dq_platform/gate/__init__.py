"""Where each row goes, what the gate decides, and the state that follows. Reads verdicts, never makes them."""
