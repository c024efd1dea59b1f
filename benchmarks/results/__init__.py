"""The results page, from its template and the commands that it names."""
