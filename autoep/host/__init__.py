"""The machine, or a file that describes one, as a `Host`."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.host.built_in import built_in_status
    from autoep.host.nvidia import nvidia_devices, nvidia_driver_version
    from autoep.host.plugins import emulators, plugin_statuses
else:  # the plain wheel on a machine with no GPU needs none of these
    __getattr__ = lazy_exports(
        __name__,
        {
            "built_in_status": "built_in",
            "nvidia_devices": "nvidia",
            "nvidia_driver_version": "nvidia",
            "emulators": "plugins",
            "plugin_statuses": "plugins",
        },
    )

__all__ = ["built_in_status", "emulators", "nvidia_devices", "nvidia_driver_version", "plugin_statuses"]
