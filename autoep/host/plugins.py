"""Providers that come as packages beside ONNX Runtime: finding them, and registering each once."""

import threading
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import attrs

from autoep.facts.host import Device, Hardware, ProviderStatus
from autoep.facts.versions import version_key
from autoep.host.failures import attempt, shareable
from autoep.host.packages import distributions, package_folder
from autoep.host.runtime import Runtime, installed_runtime

if TYPE_CHECKING:
    from onnxruntime import OrtEpDevice


class Plugin(NamedTuple):
    name: str
    module: str
    library: str  # part of the file's name, by which its devices are known under any registration
    oldest_ort: str
    needs: str  # the fix when it offers no device
    emulator: str | None = None  # what its device of type CPU really is
    private_name: str | None = None  # to register it under, if not `name`
    listable: bool = True  # a provider list can reach it
    one_device: bool = False  # it refuses more, and chooses the GPU itself


_TENSORRT_RTX = Plugin(
    "NvTensorRTRTXExecutionProvider",
    "onnxruntime_ep_nv_tensorrt_rtx",
    "providers_nv_tensorrt_rtx",
    "1.24",
    "It needs an RTX GPU of compute capability 8.6, 8.9, or 12.0 and later.",
)
_QNN = Plugin(
    "QNNExecutionProvider",
    "onnxruntime_qnn",
    "providers_qnn",
    "1.24.2",
    "It needs a Snapdragon with its NPU driver.",
    emulator="QNN emulator",
    private_name="QNNPluginExecutionProvider",
)
_PLUGINS = (
    _TENSORRT_RTX,
    Plugin(
        "OpenVINOExecutionProvider",
        "onnxruntime_ep_openvino",
        "providers_openvino_plugin",
        "1.23",
        "It needs an Intel CPU, or an Intel GPU or NPU with its driver.",
        listable=False,
    ),
    _QNN,
    Plugin(
        "WebGpuExecutionProvider",
        "onnxruntime_ep_webgpu",
        "providers_webgpu",
        "1.24.4",
        "It needs a GPU with a Vulkan, Direct3D 12 or Metal driver.",
        emulator="WebGPU software adapter",
        # Registering a name twice is refused, and its next session then crashes. So the usual one stays the caller's.
        private_name="autoep-webgpu",
        one_device=True,
    ),
)
_LISTS_REACH_PLUGINS = "1.25"
_REGISTERING = threading.Lock()


def plugin_statuses() -> tuple[ProviderStatus, ...]:
    """One for each installed plugin, which this registers. A provider that is built in hides its plugin."""
    return tuple(status for plugin in _installed() if (status := _status(plugin)))


def plugin_devices(name: str) -> list["OrtEpDevice"]:
    """For `add_provider_for_devices`, by the provider's usual name. Empty unless it is a usable plugin here."""
    for plugin in _installed():
        if plugin.name == name and (status := _status(plugin)) and not status.problem:
            return _devices(plugin)
    return []


def emulators(statuses: tuple[ProviderStatus, ...]) -> tuple[Device, ...]:
    emulated = [status.name for status in statuses if status.reaches == ("emulator",)]
    return tuple(Device("emulator", "software", p.emulator) for p in _PLUGINS if p.emulator and p.name in emulated)


@cache
def _installed() -> dict[Plugin, str]:
    return {plugin: folder for plugin in _PLUGINS if (folder := package_folder(plugin.module))}


def _status(plugin: Plugin) -> ProviderStatus | None:
    runtime = installed_runtime()
    if not runtime.providers or plugin.name in runtime.providers:
        return None
    with _REGISTERING:
        return _register(plugin, runtime)


@cache
def _register(plugin: Plugin, runtime: Runtime) -> ProviderStatus:
    records = distributions(Path(_installed()[plugin]).parent, plugin.module)
    package = records[0].name if records else plugin.module.replace("_", "-")
    status = ProviderStatus(plugin.name, plugin=package, plugin_version=records[0].version if records else None)

    def unusable(problem: str, fix: str | None) -> ProviderStatus:
        return attrs.evolve(status, problem=problem, fix=fix)

    ort_version = version_key(runtime.version or "0")
    if ort_version < version_key(plugin.oldest_ort):
        return unusable(
            f"{package} needs ONNX Runtime {plugin.oldest_ort} or later, and this is {runtime.version}.",
            f"Run `pip install --upgrade {runtime.package}`.",
        )
    if plugin is _TENSORRT_RTX and (obstacle := _rtx_obstacle()):
        return unusable(*obstacle)
    try:
        devices = _load(plugin)
    except Exception as error:  # ORT's own errors derive straight from Exception
        return unusable(
            f"{package} could not be registered: {shareable(error)}.",
            f"Run `pip install --upgrade --force-reinstall {package}`.",
        )
    if not devices:
        return unusable(f"{package} finds no device.", plugin.needs)
    kinds: dict[str, Hardware] = {"CPU": "emulator" if plugin.emulator else "cpu", "GPU": "gpu", "NPU": "npu"}
    name = devices[0].ep_name
    listable = plugin.listable and ort_version >= version_key(_LISTS_REACH_PLUGINS) and not _is_dropped(plugin, name)
    return attrs.evolve(
        status,
        reaches=tuple(kind for key, kind in kinds.items() if any(_type(device) == key for device in devices)),
        listed_as=name if listable and name != plugin.name else None,
        session_only=not listable,
    )


def _rtx_obstacle() -> tuple[str, str] | None:
    """Importing that plugin writes into its folder and loads large libraries, so it is spared where it cannot work."""
    from autoep.host import nvidia

    gpus = attempt(nvidia.visible_gpus)
    if obstacle := nvidia.obstacle(gpus):
        return obstacle
    capabilities = [version_key(gpu.compute_capability) if gpu.compute_capability else None for gpu in gpus or ()]
    if gpus and not any(each is None or each in ((8, 6), (8, 9)) or each >= (12,) for each in capabilities):
        return f"TensorRT-RTX does not support the {gpus[0].name}.", _TENSORRT_RTX.needs
    return None


def _load(plugin: Plugin) -> list["OrtEpDevice"]:
    """Registers the plugin, unless the caller has done so in a way that serves."""
    import onnxruntime

    devices = _devices(plugin)
    if devices and not _is_dropped(plugin, devices[0].ep_name):
        return devices
    path = import_module(plugin.module).get_library_path()
    try:
        onnxruntime.register_execution_provider_library(plugin.private_name or plugin.name, path)
    except Exception as error:
        if not devices and "already registered" not in str(error):
            raise
    return _devices(plugin)


def _devices(plugin: Plugin) -> list["OrtEpDevice"]:
    """Those of one registration, since ORT refuses a mixture; an emulator only where there is no hardware."""
    import onnxruntime

    usual_names = (plugin.name, plugin.private_name)
    own = [
        device
        for device in onnxruntime.get_ep_devices()
        if device.ep_name in usual_names or plugin.library in Path(device.ep_metadata.get("library_path", "")).name
    ]
    # The shortest name leaves out OpenVINO's meta devices, such as OpenVINOExecutionProvider.AUTO.
    name = min((device.ep_name for device in own), key=lambda name: (_is_dropped(plugin, name), len(name)), default="")
    own = [device for device in own if device.ep_name == name]
    hardware = [device for device in own if _type(device) != "CPU"]
    offered = hardware if plugin.emulator and hardware else own
    return offered[:1] if plugin.one_device else offered


def _is_dropped(plugin: Plugin, registered_as: str) -> bool:
    """QNN takes the name of its registration, and ORT silently drops the usual one from a provider list."""
    return plugin is _QNN and registered_as == plugin.name


def _type(device: "OrtEpDevice") -> str:
    return str(device.device.type.name)
