# GPT-2 on MNLI, with the settings of Graphcore's gpt2_small preset.
checkpoint: ${oc.select:model.pretrained,openai-community/gpt2}

special_tokens:
  pad_token: <|pad|>
  sep_token: <|sep|>
  cls_token: <|cls|>

head:
  name: classify
  prompt: "{text}<|sep|>{text_pair}<|cls|>"
  labels: [entailment, neutral, contradiction]
  bias: true

data:
  text: hypothesis
  text_pair: premise
  max_length: 128

optimizer:
  lr: 6e-5
  eps: 1e-6
  weight_decay: 0.01

schedule:
  name: constant
  warmup_ratio: 0

train:
  batch_size: 128
  epochs: 1
  clip_norm: 1.0
