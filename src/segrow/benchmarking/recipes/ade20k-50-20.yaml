# SimCIS, Table 2. No settings were released for it, so it borrows the nearest.
extends: ade20k-100-10
task: panoptic
scenario:
  steps: [50, 20, 20, 20, 20, 20]
settings:
  mask2former-r*:
    later: {iterations: 20000}
  mask2former-r*/*/exclusive-query:
    later: {iterations: 8000}
  mask2former-r*/*/prompted-query:
    later: {iterations: 32000}
