# SimCIS, Table 2. No settings were released for it, so it borrows the nearest.
extends: ade20k-100-50
task: panoptic
scenario:
  steps: [50, 50, 50]
