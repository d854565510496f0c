# The architecture comes from the checkpoint.
name: auto
dropout: null
