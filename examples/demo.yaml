# `make demo`: a 23M-parameter BERT learns sentiment from a few short reviews.
# The reviews were written and labelled by a language model.
checkpoint: sentence-transformers/all-MiniLM-L6-v2
head: classify

data:
  train: examples/reviews-train.tsv
  eval: examples/reviews-dev.tsv

optimizer:
  lr: 1e-4

train:
  batch_size: 8
  epochs: 5
