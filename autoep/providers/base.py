"""What every provider config has."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import attrs

from autoep.errors import UnknownOptionError
from autoep.facts.host import Device, DeviceKind
from autoep.facts.shapes import Sizes
from autoep.facts.workload import PrecisionLevel
from autoep.providers.options import set_fields
from autoep.text import unknown

HALF_PRECISIONS = ("fp16", "bf16")


class Lowering(NamedTuple):
    """Arithmetic below the precision of the file."""

    text: str
    needs: PrecisionLevel  # the strictest level that allows it
    options: tuple[str, ...]  # those that cause it, by being set or left unset


class Objection(NamedTuple):
    """Why a config cannot be used, and the options to blame."""

    text: str
    options: tuple[str, ...]


class Variant(NamedTuple):
    """One way to use a provider that rules can name, such as `coreml.ane`."""

    label: str
    options: Mapping[str, object]
    device: DeviceKind | None


@attrs.frozen(kw_only=True)
class Provider:
    """The options of one execution provider. A field left as `None` is not sent, and rules may fill it."""

    kind: ClassVar[str]
    ort_name: ClassVar[str]
    label: ClassVar[str]
    install: ClassVar[str]  # how to get an ORT that has it
    vendor: ClassVar[str | None] = None  # whose devices it drives
    variants: ClassVar[Mapping[str, Variant]] = {}
    booleans: ClassVar[tuple[str, str]] = ("0", "1")  # no one spelling suits every provider

    def __new__(cls, **options: object) -> Self:
        fields = attrs.fields_dict(cls)
        for name in options:
            if name not in fields:
                raise UnknownOptionError(unknown(f"{cls.label} option", name, fields))
        return object.__new__(cls)

    def to_ort(self) -> tuple[str, dict[str, str]]:
        """The pair that `InferenceSession(providers=[...])` takes."""
        fields = attrs.fields_dict(type(self))
        return self.ort_name, {
            fields[name].metadata.get("key", name): self.booleans[value] if isinstance(value, bool) else str(value)
            for name, value in set_fields(self).items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The tagged data that `autoep.providers.from_dict` reads."""
        return {"kind": self.kind, **set_fields(self)}

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        """How these options would lower a model of this precision."""
        return []

    def _with_sizes(self, sizes: Sizes) -> Self:
        """This config, told the sizes of the free axes if it can use them."""
        return self

    def _cache_options(self, folder: str) -> dict[str, object]:
        """The options that keep compiled models in `folder`; none if it compiles nothing."""
        return {}

    def _conflicts(self) -> list[Objection]:
        """Why ORT would refuse these options together, once rules have filled them."""
        return []

    def _caveat(self, precision: str | None) -> str | None:
        """How these options would miss the device that they aim at."""
        return None

    def _filled(self, options: Mapping[str, Any]) -> Self:
        """This config, with `options` in the fields that it leaves unset."""
        unset = {name: value for name, value in options.items() if getattr(self, name) is None}
        return attrs.evolve(self, **unset) if unset else self
