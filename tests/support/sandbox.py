"""Runs a command as the unit would, as far as that goes without systemd. Needs root and a mount namespace of its own.

unshare --mount python sandbox.py UNIT COMMAND...
"""

import ctypes
import errno
import os
import re
import subprocess
import sys
from pathlib import Path

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_FILES = """
mount -t tmpfs -o mode=755 tmpfs /var/lib
cp -r . /var/lib/config
install -d -m 750 /var/lib/assetd
mount -t tmpfs tmpfs /tmp
mount -o remount,bind,ro /
"""
# The user stays, since another may not be able to read the checkout, but it has no capability left.
_DROP = "setpriv --bounding-set=-all --inh-caps=-all --no-new-privs"


def system_calls(name):
    if not name.startswith("@"):
        return [name]
    listed = subprocess.run(["systemd-analyze", "syscall-filter", name], capture_output=True, text=True, check=True)
    return [call for member in re.findall(r"^ +([@\w-]+)$", listed.stdout, re.M) for call in system_calls(member)]


def main(unit, *command):
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt"), "run it under unshare"
    [allowed] = re.findall(r"^SystemCallFilter=(.*)", Path(unit).read_text(), re.M)
    subprocess.run(["sh", "-ec", _FILES], check=True)
    os.chdir("/var/lib/assetd")
    os.environ |= {"HOME": "/var/lib/assetd", "ASSETD_CONFIG": "/var/lib/config/assetd.yaml"}
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ERRNO | errno.EPERM))
    for call in (call for name in allowed.split() for call in system_calls(name)):
        seccomp.seccomp_rule_add(rules, _ALLOW, seccomp.seccomp_syscall_resolve_name(call.encode()), 0)
    assert seccomp.seccomp_load(rules) == 0
    os.execvp("setpriv", [*_DROP.split(), *command])


if __name__ == "__main__":
    main(*sys.argv[1:])
