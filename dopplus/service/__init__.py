"""Live forecasts: from the newest scan to files, products and a page."""
