"""Our client and our consumer, against Apache CXF's own WS-Notification broker."""

import unittest

import maven
from stubs import JAVA
from support import PEER, Program, Proxy, reserve_port, run


class CxfBroker(unittest.TestCase):
    def test_our_client_and_consumer_work_with_it(self):
        port = self.enterContext(reserve_port()).getsockname()[1]
        self.enterContext(
            Program(*JAVA, "-cp", maven.build("cxf-broker"), "peers.Broker", str(port))
        )
        proxy = self.enterContext(Proxy(f"http://127.0.0.1:{port}", ours=("requests",)))
        base = f"{proxy.url}/wsn"
        run(PEER, "use-broker", f"{base}/NotificationBroker", f"{base}/CreatePullPoint")
