"""The statistics that the checks judge."""
