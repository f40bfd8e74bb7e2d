# The same eleven classes by day, and then at dusk. The other order: --set scenario.visits=dusk,day
scenario:
  protocol: overlapped
  steps: [11, 0]
  visits: [day, dusk]
  domains:
    day: {without: ["0001TP*"]}
    dusk: {images: ["0001TP*"]}
settings:
  "*":
    saf: {foreground: [bicyclist, pole, sign, car, pedestrian], anchor: road}
