"""Points PlaidML at the first OpenCL device, even one that is a processor."""

from pathlib import Path

from hasten.base.errors import HastenError
from hasten.bench.frameworks.environments import checked

# PlaidML hides devices that are processors, so this says of each that it is a GPU.
_DISGUISE = """
#include <dlfcn.h>
#include <stddef.h>
typedef int Info(void *, unsigned, size_t, void *, size_t *);
int clGetDeviceInfo(void *device, unsigned key, size_t size, void *answer, size_t *length) {
    Info *real = (Info *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetDeviceInfo");
    int status = real(device, key, size, answer, length);
    if (key == 0x1000 && answer) *(unsigned long *)answer = 4;
    return status;
}
"""
_LISTING = "import plaidml as p; print(*(d.id.decode() for d in p.devices(p.Context(), 99)))"


def plaidml_variables(folder: Path, is_processor: bool) -> dict[str, str]:
    """`folder` is PlaidML's environment."""
    variables = {
        "KERAS_BACKEND": "plaidml.keras.backend",
        "KERAS_HOME": str(folder / "keras"),
        "PLAIDML_EXPERIMENTAL": "1",
        "PLAIDML_NATIVE_PATH": str(folder / "lib/libplaidml.so"),
        "RUNFILES_DIR": str(folder / "share/plaidml"),
    }
    if is_processor:
        variables["LD_LIBRARY_PATH"] = str(_disguise(folder))
    listing = checked([str(folder / "bin/python"), "-I", "-c", _LISTING], "PlaidML", variables)
    if not (names := [name for name in listing.split() if name.startswith("opencl")]):
        raise HastenError("failed: PlaidML has settings for none of the OpenCL devices here")
    return {**variables, "PLAIDML_DEVICE_IDS": names[0]}


def _disguise(folder: Path) -> Path:
    """PlaidML gets its settings for AMD's GPUs too. It has none for a processor."""
    home, settings = folder / "disguise", folder / "share/plaidml/experimental.json"
    home.mkdir(exist_ok=True)
    (home / "disguise.c").write_text(_DISGUISE)
    library = ["-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]
    command = ["cc", str(home / "disguise.c"), *library, "-o", str(home / "libOpenCL.so")]
    checked(command, "not installed: it needs a C compiler here, and cc")
    vendors = "Advanced Micro Devices.*", "AuthenticAMD|GenuineIntel"
    settings.write_text(settings.read_text().replace(*vendors))
    return home
