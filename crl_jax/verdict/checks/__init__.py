"""One file per check. Each has `check(case)`, which yields its findings."""
