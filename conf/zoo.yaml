defaults:
  - settings
  - model: auto
  - head: auto
  - precision: auto
  - attention_kernel: default
  - execution: default
  - backend: auto
  - optimizer: adamw
  - schedule: linear
  - data: files
  - _self_
  - recipe: null

checkpoint: ${oc.select:model.pretrained,null}

hydra:
  help:
    template: |
      Usage: zoo ${hydra.job.name} [group=option ...] [key=value ...] [--multirun] [--cfg job]

        zoo train checkpoint=google-bert/bert-base-uncased head=classify data.train=train.tsv data.eval=dev.tsv out=runs/a
        zoo eval checkpoint=runs/a/model data.eval=dev.tsv out=runs/b
        zoo predict checkpoint=runs/a/model data.input=new.csv out=runs/c
        zoo generate checkpoint=HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Any text" [--prompt ...]

      == Groups (`zoo list` describes the options) ==
      $APP_CONFIG_GROUPS
      == Keys ==
      $CONFIG
      --hydra-help lists Hydra's own flags.
