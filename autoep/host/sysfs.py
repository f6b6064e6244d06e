"""The GPUs and NPUs of a Linux machine, whether or not they have a driver."""

import os
from collections.abc import Iterator

from autoep.facts.host import Device
from autoep.host import pci
from autoep.host.failures import attempt
from autoep.host.machine import entries, gigabytes, number, read

_DISPLAY, _SIGNAL_PROCESSOR, _ACCELERATOR = "0x03", "0x11", "0x12"  # PCI classes
_OLD_SERVER_CONSOLES = ((pci.AMD_GRAPHICS, 0x515E), (pci.AMD_GRAPHICS, 0x4752))
_NPU_DRIVERS = ("amdxdna", "intel_vpu")
_LABELS = {"nvidia": "NVIDIA", "amd": "AMD"}
_ADRENO, _MALI = ("qualcomm", "Qualcomm Adreno GPU"), ("arm", "Arm Mali GPU")
_ON_CHIP_DRIVERS = {
    "v3d": ("broadcom", "Broadcom VideoCore GPU"),
    "adreno": _ADRENO,
    "msm": _ADRENO,
    "msm_dpu": _ADRENO,
    "panfrost": _MALI,
    "panthor": _MALI,
}
_JETSON_CAPABILITIES = {"210": "5.3", "186": "6.2", "194": "7.2", "234": "8.7", "264": "11.0"}


def devices(root: str = "") -> tuple[Device, ...] | None:
    """The machine's GPUs and NPUs. None where /sys shows no hardware at all, as in some sandboxes."""
    bus = f"{root}/sys/bus/pci/devices"
    addresses, jetson = entries(bus), _jetson(root)
    on_bus = [device for address in addresses if (device := attempt(_pci_device, f"{bus}/{address}"))]
    if jetson:  # the newest shows its GPU on the bus too
        on_bus = [jetson, *(device for device in on_bus if device.vendor != "nvidia")]
    found = (*on_bus, *_on_chip(root))
    return found if found or addresses else None


def _pci_device(folder: str) -> Device | None:
    kind = read(f"{folder}/class")[:4]
    if kind not in (_DISPLAY, _SIGNAL_PROCESSOR, _ACCELERATOR):
        return None
    vendor, device = int(read(f"{folder}/vendor"), 16), int(read(f"{folder}/device"), 16)
    if kind == _DISPLAY or (kind, vendor) == (_ACCELERATOR, pci.AMD_GRAPHICS):  # Instinct has no display
        return _gpu(folder, vendor, device)
    known = device in (pci.AMD_NPU_FAMILIES if vendor == pci.AMD else pci.INTEL_NPUS)
    return pci.npu(vendor, device) if known or _driver(folder) in _NPU_DRIVERS else None


def _gpu(folder: str, vendor: int, device: int) -> Device | None:
    maker = pci.GPU_VENDORS.get(vendor)
    if maker is None or (vendor, device) in _OLD_SERVER_CONSOLES:
        return None
    integrated = _is_integrated(folder, vendor)
    name = read(f"{folder}/product_name") or f"{_LABELS.get(maker, maker.title())} GPU {device:04x}"
    memory = None if integrated else gigabytes(number(read(f"{folder}/mem_info_vram_total")))
    return Device("gpu", maker, name, memory, integrated=integrated)


def _is_integrated(folder: str, vendor: int) -> bool | None:
    if vendor == pci.INTEL:  # always at this address; a virtual machine may put any card elsewhere on that bus
        address = os.path.basename(folder)
        return address == "0000:00:02.0" or (None if address.startswith("0000:00:") else False)
    if vendor == pci.AMD_GRAPHICS:  # only an APU has a sensor for the northbridge's voltage
        sensors = entries(f"{folder}/hwmon")
        return any(os.path.exists(f"{folder}/hwmon/{sensor}/in1_input") for sensor in sensors) if sensors else None
    return vendor != pci.NVIDIA


def _jetson(root: str) -> Device | None:
    _, tegra, chip = read(f"{root}/proc/device-tree/compatible").partition("nvidia,tegra")
    if not tegra and not os.path.exists(f"{root}/etc/nv_tegra_release"):  # a container sees only the second
        return None
    capability = _JETSON_CAPABILITIES.get(chip[:3])
    return Device("gpu", "nvidia", "NVIDIA Jetson", compute_capability=capability, integrated=True)


def _on_chip(root: str) -> Iterator[Device]:
    for node in entries(f"{root}/sys/class/drm"):
        if node.startswith("renderD") and (gpu := _ON_CHIP_DRIVERS.get(_driver(f"{root}/sys/class/drm/{node}/device"))):
            yield Device("gpu", *gpu, integrated=True)
    if any(os.path.exists(f"{root}/dev/fastrpc-cdsp{ending}") for ending in ("", "-secure")):
        yield pci.QUALCOMM_NPU


def _driver(folder: str) -> str:
    return os.path.basename(attempt(os.readlink, f"{folder}/driver") or "")
