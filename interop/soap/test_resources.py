"""Our client and a service of our own, so that all they write is among the validated envelopes."""

import unittest
from collections import Counter
from xml.etree import ElementTree

from support import PEER, Consumer, Program, Proxy, Server, run, wait_until

WSRF = "http://docs.oasis-open.org/wsrf"
DRAFT = f"{WSRF}/2004/06/wsrf-WS-Resource"
CHANGE = "ResourcePropertyValueChangeNotification"
# Over both versions of SOAP.
EXPECTED = {
    f"{{{WSRF}/rp-2}}{CHANGE}": 8,
    f"{{{DRAFT}Properties-1.2-draft-01.xsd}}{CHANGE}": 8,
    f"{{{WSRF}/rl-2}}TerminationNotification": 2,
    f"{{{DRAFT}Lifetime-1.2-draft-01.xsd}}TerminationNotification": 2,
}


class Resources(unittest.TestCase):
    def test_changes_and_the_end_are_notified_in_each_edition(self):
        # A server over soap:// is the one client that asks /jms for backlogs.
        provider = self.enterContext(Server("--name", "provider"))
        link = self.enterContext(Proxy(provider.url, ours=("requests", "replies")))
        server = self.enterContext(Program(PEER, "serve", link.url.replace("http", "soap")))
        consumer = self.enterContext(Consumer())
        url = server.log.read_text().split()[0]
        proxy = self.enterContext(Proxy(url, ours=("requests", "replies")))
        run(PEER, "use-resources", proxy.url, consumer.url)
        wait_until("all are notified", lambda: len(consumer.envelopes) >= sum(EXPECTED.values()))
        payloads = (
            ElementTree.fromstring(one).find(".//{*}Message/*") for one in consumer.envelopes
        )
        self.assertEqual(Counter(payload.tag for payload in payloads), EXPECTED)
