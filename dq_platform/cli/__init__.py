"""The `dq` command. Commands import what they need when they run, so that `dq --help` is quick."""
