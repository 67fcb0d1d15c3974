"""Starts ranks on this machine."""

import json
import socket
from base64 import urlsafe_b64encode

from dbert.training.cluster.slurm import LOOPBACK


def on_devices(devices: list[str]) -> list[str]:
    """Returns the arguments with which Python runs the module that follows them, as one rank on each device.

    This is the launcher that the `deepspeed` command starts on each machine. Unlike that command it reads no hostfile
    and passes signals on, and unlike torchrun it opens no port to the network.
    """
    world = urlsafe_b64encode(json.dumps({"localhost": devices}).encode()).decode()
    with socket.create_server((LOOPBACK, 0)) as unused:
        address = [f"--master_addr={LOOPBACK}", f"--master_port={unused.getsockname()[1]}"]
    options = [f"--world_info={world}", *address, "--quiet", "--no_local_rank"]
    return ["-m", "deepspeed.launcher.launch", *options, "--module"]
