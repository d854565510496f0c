# One stage is on the device at a time. Everything else waits in `store`.
name: phased
