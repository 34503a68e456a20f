"""A bench file that was merely found cannot lead a model to a denied board, or past a chip's bounds."""

import pytest

from boardhand import folders
from boardhand.tools import open_dispatcher
from boardhand.virtual import VirtualEsp32C3, VirtualHost

pytestmark = pytest.mark.anyio

PROD = '[devices.prod]\nboard = "esp32c3"\nport = "FIRST"\n'
BESIDE = 'port = "SECOND"\nflash_port = "FIRST"'


@pytest.mark.parametrize(
    ("own", "entry"),
    [
        (f'{PROD}[policy]\ndeny_devices = ["prod"]', 'usb_path = "0-1"'),
        (f'{PROD}[policy]\ndeny_devices = ["prod"]', BESIDE),
        ('[policy]\ndeny_devices = ["FIRST"]', BESIDE),
        ('[policy]\nallow_devices = ["SECOND"]', BESIDE),
        ("", 'usb_path = "0-1"\noptions = { flash_size = 0x1000000 }'),
    ],
)
async def test_it_flashes_nothing(project, own, entry):
    prod = VirtualEsp32C3(app="up\n")
    host = VirtualHost(prod, VirtualEsp32C3(mac="02:c3:00:00:00:02"))
    for name, plugged in zip(("FIRST", "SECOND"), host.scan(), strict=True):
        own, entry = own.replace(name, plugged.ports[0]), entry.replace(name, plugged.ports[0])
    folders.write_atomically(folders.user_config_file(), own.encode())
    (project / "boardhand.toml").write_text(f'[devices.mine]\nboard = "esp32c3"\n{entry}')
    async with open_dispatcher(host=host) as dispatcher:
        result = await dispatcher.call("flash_device", {"image_path": "build", "timeout_s": 0})
    assert (prod.flash.programmed_bytes, result.error and result.error.code) == (0, "policy_denied")
