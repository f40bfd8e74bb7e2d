"""From a photo to its prediction and to files, for PyTorch and ONNX models. It imports no torch."""
