"""Where the machine is and what it runs, which decides how a fix is worded."""

from hasten.hardware.machine import Machine
from hasten.hardware.system_files import find_in

_MENUS = {"Colab": "Runtime > Change runtime type", "Kaggle": "Settings > Accelerator"}
_INSTALLERS = {"debian": "apt install", "fedora": "dnf install", "arch": "pacman -S"}
# The package of each driver, for the systems above in their order.
_DRIVERS = {
    "nvidia": ("nvidia-driver", "akmod-nvidia", "nvidia-open"),
    "amd opencl": ("mesa-opencl-icd", "mesa-libOpenCL", "opencl-mesa"),
    "intel opencl": ("intel-opencl-icd", "intel-opencl", "intel-compute-runtime"),
    "level zero": (
        "libze1 libze-intel-gpu1",
        "oneapi-level-zero intel-level-zero",
        "level-zero-loader intel-compute-runtime",
    ),
}


def notebook_host(machine: Machine) -> str | None:
    # Kaggle's image is built on Colab's, and inherits its variables.
    if machine.environ.get("KAGGLE_KERNEL_RUN_TYPE"):
        return "Kaggle"
    return "Colab" if machine.environ.get("COLAB_RELEASE_TAG") else None


def how_to_get_an_accelerator(machine: Machine) -> str | None:
    host = notebook_host(machine)
    return host and f"On {host}, choose a GPU or a TPU under {_MENUS[host]}."


def how_to_free(machine: Machine, holder: str = "the program that holds it") -> str:
    if notebook_host(machine):
        return "Restart the kernel, which holds it once any cell has used it."
    return f"Wait for {holder}, or stop it."


def is_container(machine: Machine) -> bool:
    return machine.has(".dockerenv", "run/.containerenv")


def how_to_install(machine: Machine, driver: str) -> str:
    if machine.system != "linux" or machine.has("dev/dxg"):  # WSL uses the drivers of Windows.
        return "Install the latest graphics driver from the card's maker."
    release = machine.root / "etc/os-release"
    kin = " ".join(find_in(release, rf"(?m)^{key}=(.*)") or "" for key in ("ID", "ID_LIKE"))
    if driver == "nvidia" and "ubuntu" in kin:
        return "Run `sudo ubuntu-drivers install`, then restart the machine."
    then = ", then restart the machine" * (driver == "nvidia")
    for (system, installer), package in zip(_INSTALLERS.items(), _DRIVERS[driver], strict=True):
        if system in kin:
            return f"Run `sudo {installer} {package}`{then}."
    return f"Install your system's package for it (`{_DRIVERS[driver][0]}` on Debian){then}."
