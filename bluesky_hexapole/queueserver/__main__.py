"""Starts an RE Manager with our profile. Any arguments are those of `start-re-manager`."""

import os
import sys
from pathlib import Path

from bluesky_queueserver.manager.start_manager import start_manager

from ..errors import HexapoleError
from .settings import Settings


def main() -> int | str:
    try:
        Settings.from_environment()  # or the mistake would show only when the environment opens
    except HexapoleError as error:
        return str(error)
    # The manager would otherwise let the whole network move the magnet, with no key.
    os.environ.setdefault("QSERVER_ZMQ_CONTROL_ADDRESS_FOR_SERVER", "tcp://127.0.0.1:60615")
    os.environ.setdefault("QSERVER_ZMQ_INFO_ADDRESS_FOR_SERVER", "tcp://127.0.0.1:60625")
    sys.argv[1:1] = [
        f"--startup-module={__package__}.startup",
        f"--user-group-permissions={Path(__file__).with_name('permissions.yaml')}",
        f"--existing-plans-devices={Path.cwd() / 'existing_plans_and_devices.yaml'}",
    ]
    return int(start_manager() or 0)


if __name__ == "__main__":
    sys.exit(main())
