"""Run the command as `python -m knowlink`."""

from knowlink.cli import main

main()
