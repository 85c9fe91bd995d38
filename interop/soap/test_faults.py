"""Draws each standard fault from the server, so that they are all among the validated envelopes."""

import signal
import unittest
from xml.etree import ElementTree

from support import PEER, Consumer, Program, Server, post

OASIS = "http://docs.oasis-open.org"
SOAP = {
    "text/xml": "http://schemas.xmlsoap.org/soap/envelope/",
    "application/soap+xml": "http://www.w3.org/2003/05/soap-envelope",
}
STANDARD = {
    "a": "http://www.w3.org/2005/08/addressing",
    "b": f"{OASIS}/wsn/b-2",
    "br": f"{OASIS}/wsn/br-2",
    "r": f"{OASIS}/wsrf/r-2",
    "rl": f"{OASIS}/wsrf/rl-2",
    "rp": f"{OASIS}/wsrf/rp-2",
    "j": "urn:jms-api:wsn:1",
    "m": "urn:example:meters",
}
DRAFT = STANDARD | {
    "a": "http://schemas.xmlsoap.org/ws/2004/03/addressing",
    "b": f"{OASIS}/wsn/2004/06/wsn-WS-BaseNotification-1.2-draft-01.xsd",
    "rl": f"{OASIS}/wsrf/2004/06/wsrf-WS-ResourceLifetime-1.2-draft-01.xsd",
    "rp": f"{OASIS}/wsrf/2004/06/wsrf-WS-ResourceProperties-1.2-draft-01.xsd",
}


def xml(name, content=""):
    return f"<{name}>{content}</{name.split()[0]}>"


def update(name, value):
    return xml("rp:SetResourceProperties", xml("rp:Update", xml(name, value)))


def set_time(time):
    return xml("rl:SetTerminationTime", xml("rl:RequestedTerminationTime", time))


class Case(unittest.TestCase):
    names = STANDARD

    def setUp(self):
        # A provider that can be taken away, so that every change fails.
        self.provider = self.enterContext(Server("--name", "provider"))
        url = f"soap://{self.provider.address}?reconnect-timeout=0s"
        self.server = self.enterContext(Program(PEER, "serve", url))
        self.consumer = self.enterContext(Consumer())
        self.url = self.server.log.read_text().split()[0]
        self.broker = f"{self.url}/broker"
        self.subscription = self.make(self.broker, self.subscribe(self.topics("m:a")))
        self.meter = self.make(f"{self.url}/services/meters", xml("m:Create"))
        self.gone = self.make(self.broker, self.subscribe(self.topics("m:a")))
        self.ask(self.gone, xml("rl:Destroy"))

    def ask(self, address, body, media_type="text/xml", header=""):
        prefixes = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in self.names.items())
        header += xml("a:Action", "urn:example:action") + xml("a:MessageID", "urn:example:id")
        envelope = xml(
            f's:Envelope xmlns:s="{SOAP[media_type]}" {prefixes}',
            xml("s:Header", header) + xml("s:Body", body),
        )
        return ElementTree.fromstring(post(address, envelope, media_type)[1])

    def make(self, address, body):
        return self.ask(address, body).find("{*}Body//{*}Address").text

    def subscribe(self, terms):
        reference = xml("b:ConsumerReference", xml("a:Address", self.consumer.url))
        return xml("b:Subscribe", reference + terms)

    def topics(self, expression, attributes=""):
        element = xml(f"b:TopicExpression {attributes}", expression)
        return element if self.names is DRAFT else xml("b:Filter", element)

    def expect(self, fault, address, body):
        prefix, local = fault.split(":")
        for media_type in SOAP:
            with self.subTest(fault, media_type=media_type):
                reply = self.ask(address, body, media_type)
                details = reply.findall(".//detail/*") + reply.findall(".//{*}Detail/*")
                self.assertEqual(
                    [detail.tag for detail in details],
                    [f"{{{self.names[prefix]}}}{local}Fault"],
                    ElementTree.tostring(reply),
                )

    def expect_common_refusals(self):
        broker, meter = self.broker, self.meter
        self.expect("b:InvalidTopicExpression", broker, self.subscribe(self.topics("unbound:a")))
        self.expect("b:TopicNotSupported", meter, self.subscribe(self.topics("m:Absent")))
        self.expect("b:SubscribeCreationFailed", broker, xml("b:Subscribe"))
        silent = xml("b:GetCurrentMessage", xml("b:Topic", "m:silent"))
        self.expect("b:NoCurrentMessageOnTopic", broker, silent)
        self.expect("rp:InvalidResourcePropertyQName", broker, xml("rp:GetResourceProperty", "m:a"))
        self.expect("rp:UnableToModifyResourceProperty", meter, update("rl:CurrentTime", ""))
        self.expect("rp:SetResourcePropertyRequestFailed", meter, update("m:Reading", "9" * 70_000))
        self.expect("rl:TerminationTimeChangeRejected", meter, set_time("soon"))

    def lose_provider(self):
        self.provider.stop(signal.SIGKILL)
        self.server.wait_for("lost")

    def expect_common_failures(self):
        self.expect("b:PauseFailed", self.subscription, xml("b:PauseSubscription"))
        self.expect("b:ResumeFailed", self.subscription, xml("b:ResumeSubscription"))
        self.expect("rl:UnableToSetTerminationTime", self.meter, set_time("2100-01-01T00:00:00Z"))
        self.expect("rl:ResourceNotDestroyed", self.meter, xml("rl:Destroy"))


class Standard(Case):
    def test_refusals(self):
        self.expect_common_refusals()
        reliable = xml("j:Reliable", "urn:example:protocol")
        for fault, terms in {
            "TopicExpressionDialectUnknown": self.topics("m:a", 'Dialect="urn:example:dialect"'),
            "InvalidFilter": xml("b:Filter", xml("m:Sieve")),
            "InvalidMessageContentExpression": xml("b:Filter", xml("b:MessageContent", "(")),
            "InvalidProducerPropertiesExpression": xml(
                "b:Filter", xml("b:ProducerProperties", "(")
            ),
            "UnacceptableInitialTerminationTime": xml("b:InitialTerminationTime", "-P1D"),
            "UnrecognizedPolicyRequest": xml("b:SubscriptionPolicy", xml("m:Hurry")),
            "UnsupportedPolicyRequest": xml("b:SubscriptionPolicy", reliable),
        }.items():
            self.expect(f"b:{fault}", self.broker, self.subscribe(terms))
        several = xml("b:GetCurrentMessage", xml("b:Topic", "m:a|m:b"))
        self.expect("b:MultipleTopicsSpecified", self.broker, several)
        renew = xml("b:Renew", xml("b:TerminationTime", "-P1D"))
        self.expect("b:UnacceptableTerminationTime", self.subscription, renew)
        on_demand = xml("br:RegisterPublisher", xml("br:Demand", "true"))
        self.expect("br:PublisherRegistrationRejected", self.broker, on_demand)
        self.expect("rp:InvalidModification", self.meter, xml("rp:SetResourceProperties", "<m:a/>"))
        self.expect("r:ResourceUnknown", self.gone, xml("b:Unsubscribe"))

    def test_failures(self):
        pull_point = self.make(self.broker, xml("b:CreatePullPoint"))
        registration = self.make(self.broker, xml("br:RegisterPublisher"))
        self.lose_provider()
        self.expect_common_failures()
        self.expect("b:UnableToDestroySubscription", self.subscription, xml("b:Unsubscribe"))
        self.expect("b:UnableToCreatePullPoint", self.broker, xml("b:CreatePullPoint"))
        self.expect("b:UnableToGetMessages", pull_point, xml("b:GetMessages"))
        self.expect("b:UnableToDestroyPullPoint", pull_point, xml("b:DestroyPullPoint"))
        self.expect("br:PublisherRegistrationFailed", self.broker, xml("br:RegisterPublisher"))
        self.expect("br:ResourceNotDestroyed", registration, xml("br:DestroyRegistration"))

    def test_faults_of_soap_and_addressing(self):
        mandatory = xml('m:Secret s:mustUnderstand="1"')
        for media_type in SOAP:
            for code, header in (("MustUnderstand", mandatory), ("ActionNotSupported", "")):
                reply = self.ask(self.broker, xml("m:Dance"), media_type, header)
                self.assertIn(code, "".join(reply.find(".//{*}Fault").itertext()))
            _, reply = post(self.broker, '<Envelope xmlns="urn:example:soap"/>', media_type)
            self.assertIn(b":VersionMismatch<", reply)


class Draft(Case):
    names = DRAFT

    def test_refusals(self):
        self.expect_common_refusals()
        foreign = self.subscribe(self.topics("m:a", 'Dialect="urn:example:dialect"'))
        self.expect("b:TopicPathDialectUnknown", self.broker, foreign)
        stray = xml("rp:SetResourceProperties", "<m:a/>")
        self.expect("rp:InvalidSetResourcePropertiesRequestContent", self.meter, stray)
        self.expect("b:ResourceUnknown", self.gone, xml("b:PauseSubscription"))
        self.expect("rl:ResourceUnknown", self.gone, xml("rl:Destroy"))
        self.expect("rp:ResourceUnknown", self.gone, xml("rp:GetResourceProperty", "m:a"))

    def test_failures(self):
        self.lose_provider()
        self.expect_common_failures()
