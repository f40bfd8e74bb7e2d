# SimCIS, Tables 1, 3, 4, 5 and 8.
extends: ade20k-100-10
scenario:
  steps: [100, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5]
settings:
  mask2former-r*:
    later: {iterations: 5000}
  mask2former-r*/panoptic:
    network: {threshold: 0.25}
    vq: {per_image: 5}
    csl: {decoder_weight: 2, decoder_temperature: 1}
  mask2former-r*/semantic:
    vq: {per_image: 3}
    csl: {decoder_temperature: 2}
