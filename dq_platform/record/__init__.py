"""The lake, the look-up index and the state database."""
