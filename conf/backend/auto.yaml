# The best device that this machine has.
name: auto
