"""What is stored between stages (the archive, forecasts) and how training reads it."""
