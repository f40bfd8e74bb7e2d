# SAF, Tables 1, 4 and 5.
extends: cityscapes-13-6
scenario:
  steps: [13, 1, 1, 1, 1, 1, 1]
