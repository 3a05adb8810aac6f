"""Compiles assertions to a plan, and turns what an engine measures into verdicts. Knows no tier or consequence."""
