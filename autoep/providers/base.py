"""What every provider config has."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import attrs

from autoep.errors import UnknownOptionError
from autoep.facts.fit import FitQuery
from autoep.facts.host import Device, Hardware, Host, ProviderStatus, System
from autoep.facts.shapes import Sizes
from autoep.facts.workload import PrecisionLevel
from autoep.providers.names import KINDS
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
    hardware: Hardware | None  # None where the provider chooses


def by_power(devices: Sequence[Device], *, low: bool) -> int:
    """The GPU that the system hands out for a power preference."""
    return next((index for index, device in enumerate(devices) if device.integrated is low), 0)


@attrs.frozen(kw_only=True)
class Provider:
    """The options of one execution provider. A field left as `None` is not sent, and rules may fill it."""

    kind: ClassVar[str]
    ort_name: ClassVar[str]
    label: ClassVar[str]
    install: ClassVar[str]  # how to get an ORT that has it
    vendor: ClassVar[str | None] = None  # whose devices it drives; None for anyone's
    hardware: ClassVar[Hardware] = "gpu"  # unless its variants say
    systems: ClassVar[tuple[System, ...] | None] = None  # None for any
    variants: ClassVar[Mapping[str, Variant]] = {}
    booleans: ClassVar[tuple[str, str]] = ("0", "1")  # no one spelling suits every provider
    never_beside: ClassVar[tuple[str, ...]] = ()  # the providers that ORT refuses in one chain with it
    operators: ClassVar[str | None] = None  # the list in rules/operators, if not the one with its own name
    prints: ClassVar[bool] = False  # its native library writes to stdout
    opens_alone: ClassVar[bool] = False  # it crashes if two threads open sessions at once

    def __init_subclass__(cls) -> None:
        cls.ort_name = KINDS[cls.kind].ort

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
            for name, value in set_fields(self._stated()).items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The tagged data that `autoep.providers.from_dict` reads."""
        return {"kind": self.kind, **set_fields(self)}

    def _stated(self) -> Self:
        """This config as ORT is told it, where leaving an option out would be unsafe or ambiguous."""
        return self

    def _variant_options(self) -> Mapping[str, Any]:
        """The options that say which variant this is, spelled as the variants spell them."""
        return set_fields(self)

    def _hardware(self) -> list[str]:
        """The kinds of device that these options name."""
        return []

    def _device_index(self, devices: Sequence[Device]) -> int:
        """Which of the devices that it could use these options pick."""
        return getattr(self, "device_id", None) or 0

    def _on_device(self, index: int) -> Self:
        """This config on that device, unless it has picked one or cannot."""
        return self._filled({"device_id": index}) if hasattr(self, "device_id") else self

    def _fit_query(self) -> FitQuery:
        return FitQuery(self.operators or self.kind)

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        """How these options would lower a model of this precision."""
        return []

    def _with_sizes(self, sizes: Sizes) -> Self:
        """This config, told the sizes of the free axes if it can use them."""
        return self

    def _with_threads(self, threads: int) -> Self:
        """This config, told the session's thread count if it keeps a pool of its own."""
        return self

    def _for_runtime(self, host: Host, status: ProviderStatus) -> Self:
        """This config in the dialect of the host's build."""
        return self

    def _session_entries(self, status: ProviderStatus) -> dict[str, str]:
        """The options that the host's build reads from the session instead."""
        return {}

    def _cache_options(self, folder: str) -> dict[str, object]:
        """The options that keep compiled models in `folder`; none if it compiles nothing."""
        return {}

    def _conflicts(self, device: Device | None) -> list[Objection]:
        """Why ORT would refuse these options together, once rules have filled them."""
        return []

    def _caveat(self, precision: str | None) -> str | None:
        """How these options would miss the device that they aim at."""
        return None

    def _filled(self, options: Mapping[str, Any]) -> Self:
        """This config, with `options` in the fields that it leaves unset."""
        unset = {name: value for name, value in options.items() if getattr(self, name) is None}
        return attrs.evolve(self, **unset) if unset else self
