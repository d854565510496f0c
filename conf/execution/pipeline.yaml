# Each of `stages` processes holds a run of blocks, and micro-batches flow through them.
name: pipeline
stages: 2
