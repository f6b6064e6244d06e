"""Entries of a provider list, models that many rules are about, and reading a ranking."""

import autoep
from autoep import ModelHints

CPU = ("CPUExecutionProvider", {})
CUDA = ("CUDAExecutionProvider", {})


def coreml(model_format, units, **more):
    return "CoreMLExecutionProvider", {"ModelFormat": model_format, "MLComputeUnits": units, **more}


ANE, GPU = coreml("NeuralNetwork", "CPUAndNeuralEngine"), coreml("MLProgram", "CPUAndGPU")


def ranked(model, host, **arguments):
    plan = autoep.select(model, host=host, **arguments)
    return [plan, *plan.alternatives]


BIG = {"macs": 4 * 10**9, "size_mb": 100, "architecture": "convolutional"}
FIXED = ModelHints(task="image-classification", input_shapes={"x": (1, 3, 224, 224)}, precision="fp32", **BIG)


def targets(model, host, **arguments):
    return " | ".join(" ".join(plan.to_dict()["targets"][:-1]) or "cpu" for plan in ranked(model, host, **arguments))


def candidates(call):
    plan = autoep.select(**call)
    return [plan, *plan.alternatives]
