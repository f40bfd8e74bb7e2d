# SimCIS, Tables 1, 3, 4, 5 and 8.
extends: ade20k-100-10
scenario:
  steps: [100, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5]
settings:
  mask2former-r*:
    later: {iterations: 5000}
  mask2former-r*/panoptic:
    vq: {per_image: 5}
    csl: {decoder_weight: 2, decoder_temperature: 1}
  mask2former-r*/semantic:
    vq: {per_image: 3}
    csl: {decoder_temperature: 2}
  mask2former-r*/panoptic/selected-query:
    network: {threshold: 0.25}
  mask2former-r*/*/exclusive-query:
    later: {iterations: 2000}
  mask2former-r*/*/prompted-query:
    later: {iterations: 8000}
  mask2former-r*/panoptic/prompted-query:
    network: {prompts: 10, no_object_scales: [0.4, 0.6]}
  mask2former-r*/semantic/prompted-query:
    network: {no_object_scales: [0.1, 0.8]}
