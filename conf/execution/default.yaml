# The whole model, its gradients and the optimizer state stay on the device.
name: default
