"""The benchmark's yardstick answers as our publisher does."""

import unittest
from xml.etree import ElementTree

from idle import do_nothing_command
from support import Program, exchange, reserve_port

PUBLISH = b"""<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>
<publish xmlns="urn:jms-api:pfjm-ws:1"><message>up 3</message></publish></s:Body></s:Envelope>"""


class DoNothing(unittest.TestCase):
    def test_publish_is_answered(self):
        port = self.enterContext(reserve_port()).getsockname()[1]
        with Program(*do_nothing_command(port)):
            status, _, body = exchange(
                f"127.0.0.1:{port}", "POST", "/publisher", [("Content-Type", "text/xml")], PUBLISH
            )
        self.assertEqual(status, 200)
        names = {"": "urn:jms-api:pfjm-ws:1"}
        answer = ElementTree.fromstring(body).findtext("*/publishResponse/messageId", None, names)
        self.assertEqual(answer, "ID:0")
