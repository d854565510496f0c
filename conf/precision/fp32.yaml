name: fp32
mixed_precision: false
