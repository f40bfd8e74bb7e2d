# SAF's protocol at a size for a 2-core CPU. Bicyclists appear in step 1 alone.
scenario:
  protocol: saf
  classes: [sky, building, road, pavement, tree, fence, bicyclist, pole, sign, car, pedestrian]
  steps: [7, 1, 1, 1, 1]
  exclusive: [bicyclist]
settings:
  deeplabv3-*:
    saf: {foreground: [bicyclist, pole, sign, car, pedestrian], anchor: road}
    first: {iterations: 1000}
    later: {iterations: 100}
