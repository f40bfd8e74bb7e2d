# SAF, Table 1.
extends: cityscapes-13-6
scenario:
  steps: [13, 3, 3]
