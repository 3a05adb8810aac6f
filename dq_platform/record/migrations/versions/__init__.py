"""One module for each revision of the state database."""
