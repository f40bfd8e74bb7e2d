"""ONNX in both directions: adopting other people's models, and exporting ours."""
