"""Models from elsewhere, made into dopplus models."""
