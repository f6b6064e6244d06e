"""Runs a graph on shapes instead of data, to learn each tensor's size and each node's work.

onnx's own inference is slow to import, loses track at the shape arithmetic of most transformers, and knows neither
ORT's operators nor `.ort` files. Here every size is a number, and small tensors carry their values along.
"""
