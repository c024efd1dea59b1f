"""The one pipeline, from the user's rows to a model: size, train, examine, repair, judge."""
