"""dq-platform beside its peers, in one run. Start it with `make benchmark`."""
