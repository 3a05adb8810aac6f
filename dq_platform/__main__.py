"""Runs the `dq` command as `python -m dq_platform`."""

from dq_platform.cli.main import main

main()
