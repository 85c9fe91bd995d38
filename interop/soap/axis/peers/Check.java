package peers;

import draft.*;
import draft.lifetime.Destroy;
import draft.lifetime.SetTerminationTime;
import java.net.URL;
import java.time.Instant;
import java.util.Calendar;
import java.util.GregorianCalendar;
import java.util.Objects;
import java.util.concurrent.Callable;
import javax.xml.namespace.QName;
import org.apache.axis.message.MessageElement;
import org.apache.axis.message.Text;
import org.apache.axis.types.URI;
import org.apache.axis.utils.XMLUtils;
import org.w3c.dom.Document;
import org.w3c.dom.Element;

/**
 * Calls a broker through stubs of Globus Toolkit 4's WSDLs, and throws at the first surprise.
 *
 * <p>Arguments: the broker; the consumer's port; and where the broker is told that it listens.
 */
public final class Check {
    private static final String SIMPLE = "http://docs.oasis-open.org/wsn/2004/06/TopicExpression/Simple";
    private static final String MARKET = "urn:example:market";
    private static final QName TERMINATION_TIME = new QName(
            "http://docs.oasis-open.org/wsrf/2004/06/wsrf-WS-ResourceLifetime-1.2-draft-01.xsd",
            "TerminationTime");

    private Check() {}

    public static void main(String[] arguments) {
        // The consumer's threads would keep the JVM alive.
        try {
            Inbox.listen(Integer.parseInt(arguments[1]));
            check(new URL(arguments[0]), arguments[2]);
            System.exit(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void check(URL broker, String consumer) throws Exception {
        NotificationProducer producer = new NotificationProducerSOAPBindingStub(broker, null);
        NotificationConsumer publisher = new NotificationConsumerSOAPBindingStub(broker, null);
        Subscribe request = new Subscribe();
        request.setConsumerReference(new EndpointReferenceType());
        request.getConsumerReference().setAddress(new AttributedURI(consumer));
        request.setTopicExpression(topic("stock"));
        request.setUseNotify(true);
        AttributedURI address = producer.subscribe(request).getSubscriptionReference().getAddress();
        SubscriptionManager manager = new SubscriptionManagerSOAPBindingStub(new URL(address.toString()), null);

        publisher.notify(notification("stock", "up <3> & ñ"));
        NotificationMessageHolderType first = Inbox.next();
        expect("up <3> & ñ", first.getMessage());
        expect("stock", first.getTopic().get_any()[0].getNodeValue());
        GetCurrentMessage latest = new GetCurrentMessage(topic("stock"));
        expect("up <3> & ñ", producer.getCurrentMessage(latest).get_any()[0].getValue());

        manager.pauseSubscription(new PauseSubscription());
        publisher.notify(notification("stock", quote("2")));
        // Axis makes a one-way call in the background.
        while (!producer.getCurrentMessage(latest).get_any()[0].getQName().equals(new QName(MARKET, "Quote"))) {
            Thread.sleep(20);
        }
        manager.resumeSubscription(new ResumeSubscription());
        Element quote = (Element) Inbox.next().getMessage();
        expect(MARKET, quote.getNamespaceURI());
        expect("2", quote.getFirstChild().getNodeValue());

        // A bean's fields are the Message's own children: first one, then two.
        EndpointReferenceType bean = new EndpointReferenceType();
        bean.setAddress(address);
        MessageElement[] key = {new MessageElement(quote("3"))};
        for (var more : new ReferencePropertiesType[] {null, new ReferencePropertiesType(key)}) {
            bean.setReferenceProperties(more);
            publisher.notify(notification("stock", bean));
            EndpointReferenceType copy = (EndpointReferenceType) Inbox.next().getMessage();
            expect(address, copy.getAddress());
            expect(more == null, copy.getReferenceProperties() == null);
        }

        Calendar later = new GregorianCalendar(2100, Calendar.JANUARY, 1);
        Calendar granted = manager.setTerminationTime(new SetTerminationTime(later)).getNewTerminationTime();
        expect(later.getTime(), granted.getTime());
        String shown = manager.getResourceProperty(TERMINATION_TIME).get_any()[0].getValue();
        expect(later.toInstant(), Instant.parse(shown));
        expect(null, manager.setTerminationTime(new SetTerminationTime(null)).getNewTerminationTime());

        BaseFaultType silence = fails(
                NoCurrentMessageOnTopicFaultType.class,
                () -> producer.getCurrentMessage(new GetCurrentMessage(topic("silent"))));
        Objects.requireNonNull(silence.getTimestamp());
        expect(silence.getFaultString(), silence.getDescription(0).get_value());
        request.getTopicExpression().setDialect(new URI("urn:example:dialect"));
        fails(TopicPathDialectUnknownFaultType.class, () -> producer.subscribe(request));

        // Each specification has a ResourceUnknownFault of its own.
        manager.destroy(new Destroy());
        fails(ResourceUnknownFaultType.class, () -> manager.pauseSubscription(new PauseSubscription()));
        fails(draft.lifetime.ResourceUnknownFaultType.class, () -> manager.destroy(new Destroy()));
        fails(draft.properties.ResourceUnknownFaultType.class, () -> manager.getResourceProperty(TERMINATION_TIME));
    }

    private static NotificationMessageHolderType[] notification(String topic, Object message) throws Exception {
        return new NotificationMessageHolderType[] {new NotificationMessageHolderType(topic(topic), null, message)};
    }

    private static TopicExpressionType topic(String name) throws Exception {
        return new TopicExpressionType(new MessageElement[] {new MessageElement(new Text(name))}, new URI(SIMPLE));
    }

    private static Element quote(String price) throws Exception {
        Document document = XMLUtils.newDocument();
        Element quote = document.createElementNS(MARKET, "m:Quote");
        quote.appendChild(document.createTextNode(price));
        return quote;
    }

    private static void expect(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", not " + actual);
        }
    }

    private static <T extends Exception> T fails(Class<T> expected, Callable<?> call) {
        try {
            call.call();
        } catch (Exception failure) {
            if (expected.isInstance(failure)) {
                return expected.cast(failure);
            }
            throw new AssertionError("expected " + expected, failure);
        }
        throw new AssertionError("expected " + expected + ", not success");
    }
}
