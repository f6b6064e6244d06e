"""Any DirectX 12 GPU on Windows."""

from collections.abc import Sequence
from typing import Literal, Self

import attrs

from autoep.facts.host import Device
from autoep.providers.base import Provider, by_power
from autoep.providers.names import KINDS
from autoep.providers.options import count, option


@attrs.frozen(kw_only=True)
class DirectMl(Provider):
    """Options of the DirectML provider. With a `device_id`, ORT ignores `performance_preference`."""

    kind = "directml"
    label = "DirectML"
    install = "It needs Windows, and onnxruntime-directml in place of onnxruntime."
    systems = ("windows",)
    booleans = ("False", "True")  # "0" and "1" are errors here
    never_beside = tuple(kind for kind in KINDS if kind != "cpu")

    device_id: int | None = count(unset_means=())  # 0 is the display's adapter, which is often the slow one
    performance_preference: Literal["default", "high_performance", "minimum_power"] | None = option(
        unset_means=("default", "high_performance")
    )
    disable_metacommands: bool | None = option()

    def _device_index(self, devices: Sequence[Device]) -> int:
        if self.device_id is not None:
            return self.device_id
        return by_power(devices, low=self.performance_preference == "minimum_power")

    def _on_device(self, index: int) -> Self:
        return self if self.performance_preference else super()._on_device(index)
