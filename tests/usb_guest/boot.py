"""Runs Python under Debian's kernel in QEMU, where there is a real USB stack.

    python -m tests.usb_guest.boot                                   # every check
    python -m tests.usb_guest.boot -m pytest tests/usb_guest -k dfu  # or any arguments for Python

The guest has no network. It sees this machine's files, and what it writes stays in its memory.
"""

import compileall
import lzma
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
CACHE = PROJECT / ".cache/usb-guest"
LIMIT_S = 1200
PACKAGES = {
    "/usr/bin/qemu-system-x86_64": "qemu-system-x86",
    "/sbin/depmod": "kmod",
    "/lib/systemd/systemd-udevd": "udev",
    "/usr/bin/dfu-util": "dfu-util",
}
# A guest has one core, so two share the work.
FIRST_HALF = "check_flashing or check_drives"
ALL_CHECKS = [["-m", "pytest", str(HERE), "-k", half] for half in (FIRST_HALF, f"not ({FIRST_HALF})")]
XZ_HEADER = b"\xfd7zXZ\0\0\x01"
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
# With -icount, the guest's clock counts instructions, so a busy host does not make its timeouts expire.
MACHINE = """
    -accel tcg -icount shift=0 -cpu Nehalem,+rdrand -m 1536
    -nic none -nodefaults -display none -no-reboot -serial stdio
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
    -device piix3-usb-uhci -device usb-hub,port=1,port-power=on -device usb-kbd,port=1.1
    -chardev null,id=ftdi -device usb-serial,port=1.2,chardev=ftdi,always-plugged=on,serial=A50285BI
"""
KERNEL_OPTIONS = "console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests no_timer_check"


def main(arguments):
    if missing := [package for program, package in PACKAGES.items() if not Path(program).exists()]:
        sys.exit(f"The USB guest needs Debian on x86-64, and: apt-get install {' '.join(missing)}")
    system = unpacked_system()
    for folder in ("src", "tests/support", "tests/usb_guest"):  # Far quicker here than in the guest.
        compileall.compile_dir(PROJECT / folder, quiet=2)
    with ExitStack() as stack:
        guests = [start_guest(system, each, stack) for each in ([arguments] if arguments else ALL_CHECKS)]
        failures = [status for guest in guests if (status := exit_status(guest))]
    return failures[0] if failures else 0


def unpacked_system():
    """The kernel, its modules and a static busybox. Nothing is installed."""
    if CACHE.is_dir():
        return CACHE
    CACHE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as scratch:
        kernel = re.search(r"Depends: (linux-image-(\S+))", run("apt-cache", "depends", "linux-image-amd64"))
        if kernel is None:
            sys.exit("apt knows no kernel: run apt-get update.")
        run("apt-get", "download", kernel[1], "busybox-static", cwd=scratch)
        system = Path(scratch, "system")
        (system / "usr").mkdir(parents=True)
        for package in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", package, system)
        for name in ("bin", "lib"):
            if not (system / name).exists():  # From Debian 13 on.
                (system / name).symlink_to(f"usr/{name}")
        run("/sbin/depmod", "--basedir", system, kernel[2])
        (system / "kernel").write_bytes(decompressed((system / f"boot/vmlinuz-{kernel[2]}").read_bytes()))
        system.rename(CACHE)
    return CACHE


def decompressed(kernel):
    """The guest would take longer over this than over the rest of its boot. QEMU starts either form."""
    start = kernel.find(XZ_HEADER)
    return kernel if start < 0 else lzma.LZMADecompressor().decompress(kernel[start:])


def initramfs(system, scratch, arguments):
    root = scratch / "root"
    root.mkdir()
    shutil.copy(system / "bin/busybox", root)
    shutil.copy(HERE / "init", root)
    (version,) = (system / "lib/modules").iterdir()
    plan = run("/sbin/modprobe", "-d", system, "-S", version.name, "--show-depends", "--all", *BOOT_MODULES)
    modules = dict.fromkeys(Path(shutil.copy(path, root)).name for path in re.findall(r"insmod (\S+)", plan))
    needed = (Path(sys.executable).resolve(), Path(sys.prefix), PROJECT)
    settings = {
        "BOOT_MODULES": " ".join(modules),
        "MODULES": str(version.parent),
        "PROJECT": str(PROJECT),
        "ABOVE_PYTHON": shlex.join({str(folder) for path in needed for folder in path.parents}),
        "COMMAND": shlex.join([sys.executable, *arguments]),
    }
    (root / "settings").write_text("".join(f"{key}={shlex.quote(text)}\n" for key, text in settings.items()))
    names = "\n".join(path.name for path in root.iterdir())
    run(root / "busybox", "cpio", "-o", "-H", "newc", "-F", scratch / "initramfs", cwd=root, input=names)
    return scratch / "initramfs"


def start_guest(system, arguments, stack):
    initrd = initramfs(system, Path(stack.enter_context(tempfile.TemporaryDirectory())), arguments)
    command = ["timeout", "--foreground", str(LIMIT_S), "qemu-system-x86_64", *MACHINE.split()]
    command += ["-kernel", system / "kernel", "-initrd", initrd, "-append", KERNEL_OPTIONS]
    qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace")
    stack.enter_context(qemu)
    stack.callback(qemu.terminate)
    return qemu


def exit_status(guest):
    """Prints its console until it ends."""
    status = f"The guest gave no result: it crashed, or took over {LIMIT_S} s."
    for line in guest.stdout:
        print(line, end="", flush=True)
        if ended := re.fullmatch(r"guest: exit status (\d+)\n", line):
            status = int(ended[1])
    return status


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
