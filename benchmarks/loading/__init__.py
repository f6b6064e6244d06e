"""Does `select` warn of the files that ONNX Runtime refuses, and of no others?"""
