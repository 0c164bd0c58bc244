"""The user-facing model classes, which hold a prior and start fits."""
