"""The one flash workflow, for every driver. Start at `judging`, then `bootloader` and `workflow`."""
