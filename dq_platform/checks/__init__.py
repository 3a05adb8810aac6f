"""Assertions to one fused plan, and a plan's results to verdicts. Knows no owner, tier or consequence."""
