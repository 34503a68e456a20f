"""Runs every benchmark in turn, or those named: python -m benchmarks [NAME...]"""

import subprocess
import sys
from pathlib import Path

IN_THE_USB_GUEST = {"flash_dfu"}

folder = Path(__file__).parent
names = sys.argv[1:] or sorted(path.stem for path in folder.glob("[a-z]*.py"))
failed = []
for name in names:
    print(f"\n== {name}", flush=True)
    guest = ["-m", "tests.usb_guest.boot"] if name in IN_THE_USB_GUEST else []
    if subprocess.run([sys.executable, *guest, "-m", f"benchmarks.{name}"], cwd=folder.parent).returncode:
        failed.append(name)
sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)
