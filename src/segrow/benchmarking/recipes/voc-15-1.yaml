extends: voc-15-5
scenario:
  steps: [15, 1, 1, 1, 1, 1]
