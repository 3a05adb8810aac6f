"""The state database: one module for each kind of fact, with its typed reader and writer."""
