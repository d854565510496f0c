# The head comes from the checkpoint.
name: auto
