# SAF, Table 1. The paper gives no batch size or length: those two are ours.
model: deeplabv3-r101
scenario:
  protocol: saf
  classes: [road, sidewalk, building, wall, fence, vegetation, terrain, sky,
            truck, bus, train, motorcycle,
            pole, traffic light, traffic sign, person, rider, car, bicycle]
  steps: [13, 6]
  shuffle_from: 12  # The seed draws step 1's thirteenth class, and orders the other six.
  exclusive: [truck, bus, train, motorcycle]
settings:
  deeplabv3-*:
    network: {decoder: false, output_stride: 16, width: 256, short_side: null}
    saf:
      anchor: road
      foreground: [truck, bus, train, motorcycle,
                   pole, traffic light, traffic sign, person, rider, car, bicycle]
    crop: 768
    scales: [1, 1]
    jitter: 0
    optimizer: sgd
    backbone_rate: 0.1
    classifier_rate: 1
    weight_decay: 0.0001
    warmup: 0
    freeze_batch_norm: false
    balance: 0
    batch_size: 8
    epochs: 80
    first: {learning_rate: 0.01}
    later: {learning_rate: 0.004}
