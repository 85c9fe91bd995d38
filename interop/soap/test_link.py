"""Drives /jms through a recording proxy, so that its requests and replies are validated."""

import json
import unittest

from support import JMS, Proxy, Server, run

# Between them, these use nearly every command and reply.
CASES = [
    "headers::",
    "properties::every_type",
    "bodies::every_kind_arrives_as_sent::close",
    "bodies::objects",
    "connections::a_client_id_has_one_user",
    "connections::each_capability",
    "closing::a_closer_ends",
    "sending::a_send_overrides",
    "redelivery::retry_after",
    "redelivery::a_deadline_can_be_moved",
    "redelivery::a_dead_letter_tells_its_story::queue",
    "transactions::a_commit_spans",
    "transactions::a_cancelled_send",
    "queues::a_browser_can_select",
    "queues::a_browser_reads_a_deep_queue",
    "queues::an_operator",
    "subscriptions::keep_existing",
    "subscriptions::no_local",
    "subscriptions::unsubscribe_deletes",
    "temporary::it_is_deleted",
    "once_only::a_key_is_remembered",
    "once_only::a_sequence",
    "once_only::records_commit_with_messages::close",
    "cancellation::a_send_happens",
]


class Link(unittest.TestCase):
    def test_conformance_cases_pass_through_a_proxy(self):
        server = self.enterContext(Server())
        proxy = self.enterContext(Proxy(server.url, ours=("requests", "replies")))
        url = proxy.url.replace("http", "soap")
        for case in CASES:
            with self.subTest(case):
                lines = run(JMS, "--url", url, "conformance", "--json", case).splitlines()
                self.assertEqual({json.loads(line)["result"] for line in lines}, {"passed"})
