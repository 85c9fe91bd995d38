"""The broker gets all that an on-demand publisher has, through losses and kills."""

import unittest
import xml.etree.ElementTree as ET
from collections import Counter
from datetime import UTC, datetime, timedelta

from faults import Saboteur
from stream import (
    IMPATIENT,
    SIMPLE,
    TOPIC,
    WHOLE,
    Witness,
    address_in,
    call,
    envelope,
    publish,
    subscribe,
)
from support import Answer, Consumer, Headers, Listener, Proxy, Server, post, record, wait_until

BROKERED = "http://docs.oasis-open.org/wsn/br-2"


def register(broker: str, publisher: str) -> str:
    request = (
        f'<b:RegisterPublisher xmlns:b="{BROKERED}">'
        f"<b:PublisherReference><a:Address>{publisher}</a:Address></b:PublisherReference>"
        f'<b:Topic Dialect="{SIMPLE}">{TOPIC}</b:Topic><b:Demand>true</b:Demand>'
        "</b:RegisterPublisher>"
    )
    return address_in(call(f"{broker}/broker", request), "PublisherRegistrationReference")


def operation_of(request: bytes) -> str:
    return ET.fromstring(request).findall("{*}Body/*")[0].tag.partition("}")[2]


class Stammerer(Proxy):
    """Leads to the publisher, and loses the first request and the first reply of each operation.

    There are too few of these to leave that to chance.
    """

    def __init__(self, publisher: Server) -> None:
        self.attempts: Counter[str] = Counter()
        # The last operation that the broker had an answer to.
        self.told = self.subscription = ""
        super().__init__(publisher.url, ["requests", "replies"])

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        operation = operation_of(body)
        self.attempts[operation] += 1
        if self.attempts[operation] == 1:
            return None
        answer = super().answer(method, path, headers, body)
        if self.attempts[operation] == 2 or answer is None:
            return None
        if operation == "Subscribe":
            self.subscription = address_in(ET.fromstring(answer[2]), "SubscriptionReference")
        self.told = operation
        return answer

    def wait_for(self, operation: str) -> None:
        wait_until(f"the publisher is told {operation}", lambda: self.told == operation)


class Miser(Listener):
    """A publisher that grants seconds at a time, or with `renews` false never renews."""

    def __init__(self, renews: bool) -> None:
        self._renews = renews
        self.done: list[str] = []
        self.has_refused_renewal = False
        super().__init__()

    def answer(self, method: str, path: str, headers: Headers, body: bytes) -> Answer | None:
        record(body)
        operation, now = operation_of(body), datetime.now(UTC)
        asked = ET.fromstring(body).findtext(".//{*}TerminationTime")
        if asked and not (self._renews and float(asked.strip("PTS")) < 3600):
            self.has_refused_renewal = True
            fault = "<s:Fault><faultcode>s:Client</faultcode><faultstring>too long</faultstring>"
            fault += "<detail><n:UnacceptableTerminationTimeFault/></detail></s:Fault>"
            return 500, [], envelope(fault).encode()
        end = f"<n:TerminationTime>{(now + timedelta(seconds=2)).isoformat()}</n:TerminationTime>"
        own = (
            f"<n:SubscriptionReference><a:Address>{self.url}</a:Address></n:SubscriptionReference>"
        )
        content = {"Subscribe": own + end, "Renew": end}.get(operation, "")
        self.done.append(operation)
        reply = f"<n:{operation}Response>{content}</n:{operation}Response>"
        return 200, [], envelope(reply).encode()


class OnDemand(unittest.TestCase):
    def test_the_stream_flows_while_someone_listens(self):
        with (
            Server(*IMPATIENT) as broker,
            Server(*IMPATIENT) as publisher,
            Consumer() as consumer,
            Stammerer(publisher) as control,
            Saboteur(
                broker.url,
                ["replies"],
                [broker, publisher, broker],
                spared=rb"RegisterPublisher|DestroyRegistration",
            ) as proxy,
        ):
            witness = Witness(broker)
            # Through the proxy, so that the broker gives the publisher an address behind it.
            registration = register(proxy.url, f"{control.url}/broker")
            control.wait_for("PauseSubscription")
            publish(publisher, WHOLE)
            self.assertEqual(control.attempts["ResumeSubscription"], 0)

            listener = subscribe(broker, consumer.url)
            control.wait_for("ResumeSubscription")
            wait_until("the kills are over", lambda: len(proxy.kills) == 3)
            self.assertEqual(witness.take(), WHOLE)
            proxy.check_damage()

            call(listener, "<n:Unsubscribe/>")
            control.wait_for("PauseSubscription")
            call(registration, f'<b:DestroyRegistration xmlns:b="{BROKERED}"/>')
            wait_until("the broker unsubscribes", lambda: control.attempts["Unsubscribe"] == 3)
            subscription = control.subscription.replace(control.url, publisher.url)
            _, reply = post(subscription, envelope("<n:PauseSubscription/>"))
            self.assertIn(b"ResourceUnknownFault", reply)

    def test_a_subscription_that_the_publisher_loses_is_made_again(self):
        with (
            Server(*IMPATIENT) as broker,
            Server() as publisher,
            Consumer() as consumer,
            Stammerer(publisher) as control,
        ):
            register(broker.url, f"{control.url}/broker")
            control.wait_for("PauseSubscription")
            subscribe(broker, consumer.url)
            control.wait_for("ResumeSubscription")
            lost = control.subscription
            call(lost.replace(control.url, publisher.url), "<n:Unsubscribe/>")
            wait_until("the broker subscribes again", lambda: control.subscription != lost)
            publish(publisher, [0])
            wait_until("the message arrives", lambda: consumer.envelopes)

    def test_a_publisher_that_grants_little_time_is_asked_for_less(self):
        with Server(*IMPATIENT) as broker, Miser(renews=True) as publisher:
            register(broker.url, publisher.url)
            wait_until("the subscription is renewed", lambda: "Renew" in publisher.done)

    def test_a_publisher_that_never_renews_is_still_told_of_the_demand(self):
        with Server(*IMPATIENT) as broker, Miser(renews=False) as publisher, Consumer() as consumer:
            register(broker.url, publisher.url)
            wait_until("a renewal is refused", lambda: publisher.has_refused_renewal)
            subscribe(broker, consumer.url)
            wait_until("it is resumed", lambda: "ResumeSubscription" in publisher.done)
