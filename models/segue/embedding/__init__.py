"""From an item's columns to what the models need of it, with no torch and no network."""
