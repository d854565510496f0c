"""Built-in formats, each a plugin of its own."""
