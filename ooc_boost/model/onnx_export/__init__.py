"""A model as an ONNX graph, from its source columns to its predictions."""
