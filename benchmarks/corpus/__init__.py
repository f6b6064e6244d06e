"""Real ONNX models for the benchmarks: labelled manifests, and the builder that fetches or exports them."""
