"""The searches that decide a task: attacks, branch and bound, and linear programs."""
