"""Getting raw files from their providers."""
