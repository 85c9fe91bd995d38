"""gSOAP's WS-ReliableMessaging plugin sends to our server, through losses and kills."""

import subprocess
import unittest
from pathlib import Path

from faults import Saboteur
from stream import COUNT, TOPIC, WHOLE, Witness
from support import HERE, PATIENCE, Server

GSOAP = Path("/usr/share/gsoap")
# The plugin cannot repeat these.
FAREWELL = rb"/(CloseSequence|LastMessage|TerminateSequence)<"


def build(protocol: str) -> Path:
    """The protocol's header, which gSOAP ships, fixes the namespace at compile time."""
    folder = HERE / "target" / f"gsoap-{protocol}"
    folder.mkdir(parents=True, exist_ok=True)

    def run(*command: str | Path) -> None:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    (folder / "all.h").write_text(f'#import "{protocol}.h"\n#import "notify.h"\n')
    run("soapcpp2", "-c", "-CLwx", f"-I{GSOAP}/import:{HERE}/gsoap", "all.h")
    # The library's structures depend on the flags that it was built with.
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "gsoap"], text=True
    ).split()
    flags += ["-isystem", ".", "-isystem", f"{GSOAP}/plugin"]
    # Without this, the plugin drops unacknowledged messages when a later one is acknowledged.
    flags += ["-DSOAP_WSRM_FAST_ALLOC"]
    run("cc", "-c", "-Wall", "-Wextra", "-Werror", HERE / "gsoap/sender.c", *flags)
    theirs = [GSOAP / name for name in ("plugin/wsaapi.c", "plugin/wsrmapi.c", "custom/duration.c")]
    flags += ["-include", f"{HERE}/gsoap/plugin-prelude.h"]
    run("cc", "-o", "sender", "sender.o", "soapC.c", "soapClient.c", *theirs, *flags)
    return folder / "sender"


class FromGsoap(unittest.TestCase):
    def check(self, protocol):
        sender = build(protocol)
        with (
            Server() as server,
            Saboteur(server.url, ["replies"], [server] * 3, spared=FAREWELL) as proxy,
        ):
            witness = Witness(server)
            command = [sender, f"{proxy.url}/broker", TOPIC, str(COUNT)]
            subprocess.run(command, check=True, timeout=PATIENCE)
            self.assertEqual(witness.take_after_sentinel(), WHOLE)
            proxy.check_damage()

    def test_notify(self):
        self.check("wsrm")

    def test_notify_in_2005(self):
        self.check("wsrm5")
