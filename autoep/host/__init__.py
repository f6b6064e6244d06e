"""The machine, or a file that describes one, as a `Host`."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.host.built_in import built_in_status, with_unfit_devices_named
    from autoep.host.drivers import with_driver_version
    from autoep.host.libraries.needs import load_packaged_libraries, loaded_libraries
    from autoep.host.libraries.packaged import load_files
    from autoep.host.nvidia import nvidia_devices
    from autoep.host.plugins import emulators, plugin_statuses
else:  # the plain wheel on a machine with no GPU needs none of these
    __getattr__ = lazy_exports(
        __name__,
        {
            "built_in_status": "built_in",
            "with_unfit_devices_named": "built_in",
            "load_packaged_libraries": "libraries.needs",
            "loaded_libraries": "libraries.needs",
            "load_files": "libraries.packaged",
            "nvidia_devices": "nvidia",
            "with_driver_version": "drivers",
            "emulators": "plugins",
            "plugin_statuses": "plugins",
        },
    )

__all__ = [
    "built_in_status",
    "emulators",
    "load_files",
    "load_packaged_libraries",
    "loaded_libraries",
    "nvidia_devices",
    "plugin_statuses",
    "with_driver_version",
    "with_unfit_devices_named",
]
