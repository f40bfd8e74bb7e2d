extends: voc-15-5
scenario:
  steps: [10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
