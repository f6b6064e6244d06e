"""Whether this process can reach an AMD GPU."""

import os

from autoep.providers.spec import Obstacle


def obstacle(*, lacks_gpu: bool, root: str = "") -> Obstacle | None:
    if os.name == "nt":
        return Obstacle("No AMD GPU was found.", "Install its driver.") if lacks_gpu else None
    if os.path.exists(f"{root}/dev/kfd"):
        if os.access(f"{root}/dev/kfd", os.R_OK | os.W_OK):
            return None
        return Obstacle(
            "This user may not open /dev/kfd.", "Run `sudo usermod -aG render,video $USER`, and log in again."
        )
    if os.path.exists(f"{root}/dev/dxg"):  # WSL reaches the GPU through that, and hides it from /sys
        return None
    if lacks_gpu:
        return Obstacle("No AMD GPU was found.", "It needs a GPU that ROCm supports.")
    return Obstacle(
        "/dev/kfd is missing.", "Install the amdgpu driver; in Docker, pass --device /dev/kfd --device /dev/dri."
    )
