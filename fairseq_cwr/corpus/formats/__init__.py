"""Read the file formats that `prepare` and `prepare-labelled` share, as rows or records."""
