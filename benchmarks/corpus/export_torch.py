"""Export PyTorch models by calling torch.onnx.export directly, as a one-off script would.

A manifest's `torch` table holds:

    library, model   where the module comes from: timm, torchvision or transformers
    head, options    the transformers class that loads it; keyword arguments for the loader
    untrained        true for random weights; with transformers, `model` is then a model type and `options` its config
    part             the submodule of a transformers model to export, if not the whole
    example          the shape of each positional input while tracing
    dynamo           true for the dynamo exporter, false for the TorchScript one
    inputs, outputs  tensor names; without them the exporter makes up its own
    free             axes left dynamic on every input, by name (TorchScript needs `inputs` for this)
"""

from pathlib import Path
from typing import Any

from benchmarks.corpus.manifest import Spec


def _first_output(model: Any) -> Any:
    """Wrap a transformers model so that it takes positional tensors and returns one."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any, y: Any = None, z: Any = None) -> Any:
            extra = {"attention_mask": y, "token_type_ids": z}
            return self.model(x, **{key: value for key, value in extra.items() if value is not None})[0]

    return Wrapper()


def _transformers(source: Spec) -> Any:
    import transformers

    head, name, options = getattr(transformers, source["head"]), source["model"], source.get("options", {})
    if source.get("untrained"):
        model = head(transformers.AutoConfig.for_model(name, **options))
    else:
        model = head.from_pretrained(name, **options)
    return _first_output(model.get_submodule(source.get("part", "")))


def _load(source: Spec) -> Any:
    library, name, options = source["library"], source["model"], source.get("options", {})
    if library == "timm":
        import timm

        return timm.create_model(name, pretrained=not source.get("untrained"), **options)
    if library == "torchvision":
        import torchvision

        # Untrained, because torchvision's weights are not on the hub that the other models come from.
        return torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    if library == "transformers":
        return _transformers(source)
    raise ValueError(f"unknown library {library!r}")


def _untie(module: Any) -> None:
    """Make untrained tensors differ, as trained ones do: the exporter would merge the equal ones."""
    import torch

    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.01)


def from_torch(source: Spec, target: Path) -> None:
    import torch

    torch.manual_seed(0)
    module = _load(source).eval()
    if source["library"] == "torchvision" or source.get("untrained"):
        _untie(module)
    tokens = source["library"] == "transformers" and module.model.main_input_name == "input_ids"
    example = tuple(
        torch.ones(shape, dtype=torch.int64) if tokens else torch.rand(shape) for shape in source["example"]
    )
    free = dict(enumerate(source.get("free", [])))
    options: dict[str, Any] = {"input_names": source.get("inputs"), "output_names": source.get("outputs")}
    if source["dynamo"]:
        options |= {"dynamic_shapes": [free] * len(example) if free else None, "verbose": False}
    else:
        options |= {"dynamic_axes": dict.fromkeys(source["inputs"], free) if free else None, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(module, example, str(target), dynamo=source["dynamo"], **options)
