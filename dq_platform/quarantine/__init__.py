"""What becomes of rows that were quarantined, condemned or held."""
