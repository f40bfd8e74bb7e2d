# The overlapped protocol of MiB. With deeplabv3-r101 it also takes MiB's network and schedule.
scenario:
  protocol: overlapped
  classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow,
            diningtable, dog, horse, motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]
  steps: [15, 5]
settings:
  deeplabv3-r101:
    network: {decoder: false, output_stride: 16, width: 256, short_side: null}
    crop: 512
    scales: [0.5, 2]
    jitter: 0
    optimizer: nesterov
    backbone_rate: 1
    classifier_rate: 1
    weight_decay: 0.0001
    warmup: 0
    freeze_batch_norm: false
    balance: 0
    batch_size: 24
    epochs: 30
    first: {learning_rate: 0.01}
    later: {learning_rate: 0.001}
  deeplabv3-r101/*/separate-head:
    first: {backbone_rate: 0.1}
    later: {learning_rate: 0.01, epochs: 50}
