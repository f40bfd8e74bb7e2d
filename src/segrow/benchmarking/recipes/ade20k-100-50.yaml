# SimCIS, Tables 1 and 3.
extends: ade20k-100-10
scenario:
  steps: [100, 50]
settings:
  mask2former-r*:
    later: {iterations: 50000}
  mask2former-r*/panoptic:
    vq: {per_image: 0}
  mask2former-r*/semantic:
    vq: {exponent: 0.25}
    csl: {decoder_weight: 0}
  mask2former-r*/panoptic/selected-query:
    network: {threshold: 0.2}
    later: {drops: [0.8, 0.9]}
  mask2former-r*/*/exclusive-query:
    later: {iterations: 20000}
  mask2former-r*/*/prompted-query:
    later: {iterations: 80000}
  # ECLIPSE scales its learned no-object here. By how much is not known to us, so it is unscaled.
  mask2former-r*/panoptic/prompted-query:
    network: {no_object_scales: [-1, -1]}
  mask2former-r*/semantic/prompted-query:
    network: {no_object_scales: [-1, -1]}
methods:
  comformer:
    "*/panoptic": {distil: {weight: 5}}
    "*/semantic": {distil: {weight: 0.5}}
