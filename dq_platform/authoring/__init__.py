"""YAML to a validated project. Constructs nothing and opens no connection."""
