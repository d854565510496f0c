"""`optimizer=adafactor`."""
