"""The owner of open ports, timelines and leases."""

import os

from boardhand.ports.protocols import Ports
from boardhand.transports.protocols import Host


def service_enabled() -> bool:
    return os.environ.get("BOARDHAND_SERVICE", "").strip().lower() not in ("off", "0", "false", "no")


def open_ports(caller: str, host: Host | None = None) -> Ports:
    """A client of the service, or in-process ports if given a host or with `BOARDHAND_SERVICE=off`.

    `caller` names who writes and leases. The bookmarks of "shell" last from one process to the next.
    """
    if host is None and service_enabled():
        from boardhand.ports.remote import RemotePorts

        return RemotePorts(caller)
    from boardhand.ports.local import LocalPorts
    from boardhand.transports.system import SystemHost

    return LocalPorts(host or SystemHost(), caller)
