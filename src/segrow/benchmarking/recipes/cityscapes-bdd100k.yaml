# The same nineteen classes in Cityscapes, and then in BDD100K, with SAF's network and schedule.
extends: cityscapes-13-6
scenario:
  protocol: overlapped
  steps: [19, 0]
  shuffle_from: null
  exclusive: []
  visits: [cityscapes, bdd100k]
  domains:
    cityscapes: {folder: cityscapes}
    bdd100k: {folder: bdd100k}
