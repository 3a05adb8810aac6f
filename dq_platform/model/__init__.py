"""What a dataset, an assertion, an expression and a verdict are. Imports nothing else of ours."""
