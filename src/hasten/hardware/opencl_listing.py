"""Prints the OpenCL devices as JSON. It is run as a child, where a driver can do no harm."""

import dataclasses
import json

from hasten.hardware.opencl import find_opencl_devices

if __name__ == "__main__":
    rows = [
        {**dataclasses.asdict(device), "is_processor": device.is_processor}
        for device in find_opencl_devices()
    ]
    print(f"\n{json.dumps(rows)}", flush=True)  # On a line of its own, since drivers print too.
