"""Every compiled loop. They take arrays, and import nothing else of Segue's."""
