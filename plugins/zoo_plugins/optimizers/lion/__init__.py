"""`optimizer=lion`."""
