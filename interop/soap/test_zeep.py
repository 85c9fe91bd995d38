"""zeep, knowing nothing but the WSDLs that our server gives."""

import datetime
import tempfile
import unittest
from pathlib import Path

import zeep
from lxml import etree
from zeep.exceptions import Fault
from zeep.wsse.username import UsernameToken

from support import Consumer, Proxy, Server, wait_until

BROKER = "urn:jms-api:wsdl:broker:1"
PFJM = "urn:jms-api:pfjm-ws:1"
WSN = "http://docs.oasis-open.org/wsn/b-2"
CONCRETE = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete"


class OneServer(zeep.Transport):
    """Shows that a WSDL needs nothing from elsewhere."""

    def __init__(self, url):
        super().__init__()
        self.session.trust_env = False
        self.url = url

    def load(self, url):
        assert url.startswith(f"{self.url}/"), f"the WSDL refers to {url}"
        return super().load(url)


def topic(path):
    return {"_value_1": path, "Dialect": CONCRETE}


def quote(price):
    element = etree.Element("{urn:example:market}Quote")
    element.text = price
    return element


def notification(path, price):
    return {"Topic": topic(path), "Message": {"_value_1": quote(price)}}


class Case(unittest.TestCase):
    def start(self, *flags):
        self.server = self.enterContext(Server(*flags))
        self.url = self.enterContext(Proxy(self.server.url)).url

    def load(self, url, **options):
        transport = OneServer(self.url)
        self.addCleanup(transport.session.close)
        return zeep.Client(f"{url}?wsdl", transport=transport, **options)


class Soap11(Case):
    suffix = ""
    envelope = "http://schemas.xmlsoap.org/soap/envelope/"

    def setUp(self):
        self.start()
        self.consumer = self.enterContext(Consumer())
        self.reference = {"Address": self.consumer.url}
        self.pfjm, self.wsn = self.load(f"{self.url}/factory"), self.load(f"{self.url}/broker")
        self.wsn.set_ns_prefix("m", "urn:example:market")
        self.factory = self.pfjm.bind("PFJMService", f"JMSFactoryPort{self.suffix}")
        self.broker = self.wsn.bind("BrokerService", f"NotificationBrokerPort{self.suffix}")

    def at(self, port_type, reference):
        client, namespace = (self.pfjm, PFJM) if port_type.startswith("JMS") else (self.wsn, BROKER)
        binding = f"{{{namespace}}}{port_type}Binding{self.suffix}"
        return client.create_service(binding, reference.Address)

    def callbacks(self, count):
        """The first payloads that came, as zeep reads them."""
        wait_until(f"{count} callbacks come", lambda: len(self.consumer.envelopes) >= count)
        notify, payloads = self.wsn.get_element(f"{{{WSN}}}Notify"), []
        for envelope in self.consumer.envelopes:
            body = etree.fromstring(envelope).find(f"{{{self.envelope}}}Body")
            [message] = notify.parse(body[0], self.wsn.wsdl.types).NotificationMessage
            payload = message.Message._value_1
            payloads.append(payload.text if etree.iselement(payload) else payload._value_1)
        return payloads

    def subscriber(self, is_resumed):
        created = self.factory.createJMSSubscriberService("stock", "audit")
        self.assertEqual(created.resumed, is_resumed)
        return self.at("JMSSubscriber", created.subscriberReference)

    def publisher(self):
        return self.at("JMSPublisher", self.factory.createJMSPublisherService("stock"))

    def test_a_pfjm_subscriber_is_called_back(self):
        publisher, subscriber = self.publisher(), self.subscriber(False)
        subscriber.subscribe(self.reference)
        self.assertRegex(publisher.publish("up <3> & ñ"), "^ID:")
        publisher.publish(encodedMessage=b"down 2")
        self.assertEqual(self.callbacks(2), ["up <3> & ñ", "down 2"])
        subscriber.unsubscribe()
        self.subscriber(False)

    def test_a_subscription_is_recovered_by_its_name(self):
        publisher, first = self.publisher(), self.subscriber(False)
        first.subscribe(self.reference)
        first.Destroy()
        publisher.publish("missed")
        self.server.kill_and_restart()
        publisher.publish("missed too")
        self.subscriber(True).subscribe(self.reference)
        self.assertEqual(self.callbacks(2), ["missed", "missed too"])

    def test_a_subscription_gets_its_topic(self):
        made = self.broker.Subscribe(
            self.reference, {"TopicExpression": [topic("m:stock/acme")]}, "PT1H"
        )
        self.assertGreater(made.TerminationTime, made.CurrentTime)
        self.broker.Notify([notification("m:stock/other", "1"), notification("m:stock/acme", "2")])
        self.assertEqual(self.callbacks(1), ["2"])
        self.assertEqual(self.broker.GetCurrentMessage(topic("m:stock/other")).text, "1")

        manager = self.at("SubscriptionManager", made.SubscriptionReference)
        manager.PauseSubscription()
        self.broker.Notify([notification("m:stock/acme", "3")])
        manager.ResumeSubscription()
        self.assertEqual(self.callbacks(2), ["2", "3"])
        self.assertGreater(manager.Renew("P1D").TerminationTime, made.TerminationTime)
        later = datetime.datetime(2100, 1, 1, tzinfo=datetime.UTC)
        self.assertEqual(manager.SetTerminationTime(later).NewTerminationTime, later)
        self.assertIsNone(manager.Renew(zeep.xsd.Nil).TerminationTime)
        [consumer] = manager.GetResourceProperty(etree.QName(WSN, "ConsumerReference"))
        self.assertEqual(consumer.findtext("{*}Address"), self.consumer.url)
        manager.Unsubscribe()

    def test_a_pull_point_keeps_what_it_is_sent(self):
        reference = self.broker.CreatePullPoint()
        pull_point = self.at("PullPoint", reference)
        self.broker.Subscribe(reference, {"TopicExpression": [topic("m:stock")]})
        self.broker.Notify([notification("m:stock", price) for price in "123"])
        pulled = []
        wait_until("all are pulled", lambda: pulled.extend(pull_point.GetMessages(2)) or pulled[2:])
        self.assertEqual([one.Message._value_1.text for one in pulled], list("123"))
        self.assertRegex(pulled[0].Topic._value_1, r"^\w+:stock$")
        self.assertEqual(pull_point.GetMessages(), [])
        pull_point.DestroyPullPoint()

    def test_a_fault_has_its_declared_type(self):
        with self.assertRaises(Fault) as caught:
            self.broker.Subscribe(self.reference, InitialTerminationTime="2001-01-01T00:00:00Z")
        [detail] = caught.exception.detail
        self.assertEqual(detail.tag, f"{{{WSN}}}UnacceptableInitialTerminationTimeFault")
        fault = self.wsn.get_element(detail.tag).parse(detail, self.wsn.wsdl.types)
        self.assertIsInstance(fault.MinimumTime, datetime.datetime)
        self.assertEqual(fault.Description, [caught.exception.message])


class Soap12(Soap11):
    suffix = "12"
    envelope = "http://www.w3.org/2003/05/soap-envelope"


class Descriptions(Case):
    def test_the_first_port_of_each_wsdl_is_its_addresss_own(self):
        self.start()
        consumer = self.enterContext(Consumer())
        broker, factory = (self.load(f"{self.url}/{one}").service for one in ("broker", "factory"))
        subscriber = factory.createJMSSubscriberService("stock", "audit").subscriberReference
        for reference, operation in [
            (broker.Subscribe({"Address": consumer.url}).SubscriptionReference, "Unsubscribe"),
            (broker.CreatePullPoint(), "DestroyPullPoint"),
            (broker.RegisterPublisher().PublisherRegistrationReference, "DestroyRegistration"),
            (factory.createJMSPublisherService("stock"), "Destroy"),
            (subscriber, "unsubscribe"),
        ]:
            with self.subTest(operation):
                self.load(reference.Address).service[operation]()
        self.assertTrue(self.load(f"{self.url}/jms").service.Connect().connection)


class Credentials(Case):
    def test_a_username_token_is_checked(self):
        users = Path(self.enterContext(tempfile.TemporaryDirectory()), "users")
        users.write_text("ann:sésame\n")
        self.start("--users", str(users))
        client = self.load(f"{self.url}/factory")
        for port in ("JMSFactoryPort", "JMSFactoryPort12"):
            create = client.bind("PFJMService", port).createJMSPublisherService
            for is_digest in (False, True):
                with self.subTest(port, is_digest=is_digest):
                    client.wsse = UsernameToken("ann", "sésame", use_digest=is_digest)
                    self.assertTrue(create("stock").Address)
                    self.assertTrue(create("stock").Address)
                    client.wsse = UsernameToken("ann", "wrong", use_digest=is_digest)
                    self.assertRaisesRegex(Fault, "password is wrong", create, "stock")
            client.wsse = None
            self.assertRaisesRegex(Fault, "UsernameToken", create, "stock")
