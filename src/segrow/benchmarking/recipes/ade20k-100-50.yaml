# SimCIS, Tables 1 and 3.
extends: ade20k-100-10
scenario:
  steps: [100, 50]
settings:
  mask2former-r*:
    later: {iterations: 50000}
  mask2former-r*/panoptic:
    network: {threshold: 0.2}
    vq: {per_image: 0}
    later: {drops: [0.8, 0.9]}
  mask2former-r*/semantic:
    vq: {exponent: 0.25}
    csl: {decoder_weight: 0}
