"""Axis 1.4, which Globus Toolkit 4 was built on, with stubs from that toolkit's draft WSDLs."""

import os
import unittest

from stubs import JAVA, compile_check, empty_folder
from support import HERE, Proxy, Server, official_schemas, reserve_port, run

JARS = "axis jaxrpc saaj wsdl4j commons-discovery commons-logging javax.activation javax.mail"
LIBRARIES = os.pathsep.join(f"/usr/share/java/{name}.jar" for name in JARS.split())

OASIS = "http://docs.oasis-open.org"
WSN = f"{OASIS}/wsn/2004/06/wsn-WS-BaseNotification-1.2-draft-01"
WSRF = f"{OASIS}/wsrf/2004/06/wsrf-WS-{{}}-1.2-draft-01.xsd"
PACKAGES = {
    f"{WSN}.xsd": "draft",
    f"{WSN}.wsdl": "draft",
    f"{WSN}.wsdl/bindings": "draft",
    "http://schemas.xmlsoap.org/ws/2004/03/addressing": "draft",
    WSRF.format("BaseFaults"): "draft",
    WSRF.format("ResourceLifetime"): "draft.lifetime",
    WSRF.format("ResourceProperties"): "draft.properties",
    "urn:example:consumer": "consumer",
}
# The official files have no service, and Axis describes a deployment only for one.
SERVICE = """<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:b="{namespace}"
    xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/" targetNamespace="urn:example:consumer">
  <import namespace="{namespace}" location="{location}"/>
  <service name="Consumer">
    <port name="Inbox" binding="b:NotificationConsumerSOAPBinding">
      <soap:address location="{address}"/>
    </port>
  </service>
</definitions>"""


class Axis(unittest.TestCase):
    def test_the_drafts_operations_callbacks_and_faults(self):
        bindings = official_schemas() / "gt4/wsrf/notification/WS-BaseN_bindings.wsdl"
        broker = self.enterContext(Proxy(self.enterContext(Server()).url))
        port = self.enterContext(reserve_port()).getsockname()[1]
        callbacks = self.enterContext(Proxy(f"http://127.0.0.1:{port}", ours=("requests",)))
        consumer = f"{callbacks.url}/axis/services/Inbox"

        folder = empty_folder("axis")
        wsdl = folder / "consumer.wsdl"
        wsdl.write_text(
            SERVICE.format(
                namespace=f"{WSN}.wsdl/bindings", location=bindings.as_uri(), address=consumer
            )
        )
        options = ["--all", "--noWrapped", "--server-side", "--output", folder]
        options += [f"-N{namespace}={package}" for namespace, package in PACKAGES.items()]
        run(*JAVA, "-cp", LIBRARIES, "org.apache.axis.wsdl.WSDL2Java", *options, wsdl)
        path = compile_check(HERE / "axis", folder, LIBRARIES)
        run(*JAVA, "-cp", path, "peers.Check", f"{broker.url}/broker", str(port), consumer)
