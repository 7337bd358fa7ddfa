"""What has happened since a bundle was trained: the fold, and items that it never met."""
