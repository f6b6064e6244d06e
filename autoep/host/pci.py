"""Vendors and NPUs by their PCI ids, which Linux and Windows both report."""

from autoep.facts.host import Device

NVIDIA, AMD_GRAPHICS, AMD, INTEL = 0x10DE, 0x1002, 0x1022, 0x8086
# Whoever is missing makes server consoles and virtual displays, which compute nothing. Qualcomm's last is "QCOM".
GPU_VENDORS = {NVIDIA: "nvidia", AMD_GRAPHICS: "amd", INTEL: "intel", 0x5143: "qualcomm", 0x4D4F4351: "qualcomm"}
AMD_NPU_FAMILIES = {0x1502: "phoenix", 0x17F0: "strix"}
INTEL_NPUS = (0x7D1D, 0xAD1D, 0x643E, 0xB03E, 0xFD3E, 0xD71D)
QUALCOMM_NPU = Device("npu", "qualcomm", "Qualcomm Hexagon NPU")


def npu(vendor: int, device: int) -> Device | None:
    """Describe a device that is known to be an NPU."""
    if vendor == AMD:
        return Device("npu", "amd", "AMD Ryzen AI NPU", family=AMD_NPU_FAMILIES.get(device))
    return Device("npu", "intel", "Intel NPU") if vendor == INTEL else None
