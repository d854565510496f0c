# 19 MB of weights on a device of 16 MB. With execution=default it runs out of memory.
model:
  name: neox-tiny
  hidden_size: 128
  ffn_size: 512
  num_layers: 24

backend:
  name: toy
  megabytes: 16

execution: phased
head: lm
attention_kernel: chunked

optimizer:
  name: rmsprop
  lr: 2e-4

data:
  name: synthetic
  max_length: 32

train:
  batch_size: 4
  max_steps: 20
