# Written by zoo. To repeat the run, give this file as recipe= with a new out=.
checkpoint: model
tokenizer: null
special_tokens: {}
precision:
  name: fp32
  mixed_precision: false
  fp16_type: bfloat16
  boundary_casting: false
  opt_level: 1
  attention_softmax_fp32: true
  loss_scaling_factor: 1.0
  initial_loss_scale: 32768.0
  min_loss_scale: 6.103515625e-05
  max_loss_scale: 32768.0
  steps_per_increase: 2000
execution:
  name: default
  micro_batch_size: null
  micro_batch_tokens: 2048
  recompute: false
  vocab_steps: 1
  store: memory
  store_dir: null
  overlap: true
  layers: {}
  data_parallel: 1
  shard: false
  shard_threshold: 0
  shard_activations: false
  tensor_parallel: 1
  stages: 1
lora: null
compression: null
selective_grad: null
train:
  batch_size: 2
  epochs: 1.0
  max_steps: 6
  clip_norm: 1.0
  eval_every: 2
  shuffle: false
  save_every: null
  save_minutes: 10.0
  keep_checkpoints: 2
  best_metric: loss
  best_is: null
  patience: null
  log_summaries: false
generate:
  max_new_tokens: 256
  temperature: 0.0
  top_k: null
  top_p: 1.0
  stop: []
  chat: null
  system: null
  batch_size: 16
seed: 0
out: full
overwrite: false
model:
  name: auto
  pretrained: null
  vocab_size: 9
  hidden_size: 4
  num_layers: 1
  num_heads: 2
  max_positions: 8
  init_std: 0.5
  dropout: 0.0
  norm_type: null
  norm_kwargs: null
  embedding_initializer: null
  initializer: null
  output_layer_initializer: null
  ffn_initializer: null
  ffn_output_layer_initializer: null
  head_initializer: null
  ffn_size: 6
  num_segments: 2
  padding_id: 0
  activation: gelu
  norm_eps: 1.0e-12
  hidden_dropout: 0.0
  attention_dropout: 0.0
  classifier_dropout: 0.0
  attention_bias: true
  mlm_bias: true
  mlm_transform: true
  split_qkv: false
  update_embedding_dict: true
head:
  name: classify
  labels:
  - bad
  - good
  numbered: false
  prompt: null
  bias: null
backend:
  name: cpu
  threads: null
attention_kernel:
  name: default
optimizer:
  name: adamw
  lr: 0.03
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
  eps: 0.0001
  bias_correction: true
  eps_before_correction: false
  amsgrad: false
schedule:
  name: linear
  warmup_ratio: 0.1
  warmup_steps: null
  total_iters: null
  start: 1.0
  end: 0.0
  cycle: false
data:
  name: files
  max_length: 8
  text: null
  text_pair: null
  label: null
  train: rows.jsonl
  eval: rows.jsonl
  input: null
  format: null
  encoding: utf-8
  sheet: null
