"""Raw files to the archive."""
