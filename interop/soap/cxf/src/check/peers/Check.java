package peers;

import jakarta.xml.bind.JAXBElement;
import jakarta.xml.ws.Endpoint;
import jakarta.xml.ws.soap.SOAPBinding;
import jakarta.xml.ws.wsaddressing.W3CEndpointReference;
import jakarta.xml.ws.wsaddressing.W3CEndpointReferenceBuilder;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import javax.xml.datatype.DatatypeFactory;
import javax.xml.datatype.XMLGregorianCalendar;
import javax.xml.namespace.QName;
import org.apache.cxf.helpers.DOMUtils;
import org.apache.cxf.jaxws.JaxWsProxyFactoryBean;
import org.apache.cxf.jaxws.spi.ProviderImpl;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.oasis_open.docs.wsn.b_2.*;
import org.oasis_open.docs.wsn.br_2.DestroyRegistration;
import org.oasis_open.docs.wsn.br_2.RegisterPublisher;
import org.oasis_open.docs.wsn.brw_2.NotificationBroker;
import org.oasis_open.docs.wsn.brw_2.PublisherRegistrationManager;
import org.oasis_open.docs.wsn.brw_2.PublisherRegistrationRejectedFault;
import org.oasis_open.docs.wsn.bw_2.InvalidFilterFault;
import org.oasis_open.docs.wsn.bw_2.NoCurrentMessageOnTopicFault;
import org.oasis_open.docs.wsn.bw_2.PausableSubscriptionManager;
import org.oasis_open.docs.wsn.bw_2.PullPoint;
import org.oasis_open.docs.wsn.bw_2.TopicExpressionDialectUnknownFault;
import org.oasis_open.docs.wsn.bw_2.UnacceptableTerminationTimeFault;
import org.oasis_open.docs.wsrf.rl_2.TerminationTime;
import org.oasis_open.docs.wsrf.rlw_2.ImmediateResourceTermination;
import org.oasis_open.docs.wsrf.rlw_2.ScheduledResourceTermination;
import org.oasis_open.docs.wsrf.rpw_2.GetResourceProperty;
import org.oasis_open.docs.wsrf.rpw_2.InvalidResourcePropertyQNameFault;
import org.oasis_open.docs.wsrf.rw_2.ResourceUnknownFault;
import org.w3c.dom.Element;

/**
 * Calls a broker through stubs of the official WSDLs, and throws at the first surprise.
 *
 * <p>Arguments: 1.1, or 1.2 for that SOAP with WS-Addressing; the broker; where the consumer
 * listens; and where the broker is told that it does.
 */
public final class Check {
    private static final String CONCRETE =
            "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete";
    private static final QName TERMINATION_TIME =
            new QName("http://docs.oasis-open.org/wsrf/rl-2", "TerminationTime");
    private static final ObjectFactory WSN = new ObjectFactory();
    private static final XMLGregorianCalendar LATER =
            DatatypeFactory.newDefaultInstance().newXMLGregorianCalendar("2100-01-01T00:00:00Z");

    private final boolean isSoap12;
    private final String binding;
    private final W3CEndpointReference brokerReference;
    private final W3CEndpointReference consumer;
    private final NotificationBroker broker;
    private final Inbox inbox = new Inbox();

    private Check(String[] arguments) {
        isSoap12 = arguments[0].equals("1.2");
        binding = isSoap12 ? SOAPBinding.SOAP12HTTP_BINDING : SOAPBinding.SOAP11HTTP_BINDING;
        brokerReference = new W3CEndpointReferenceBuilder().address(arguments[1]).build();
        broker = stub(NotificationBroker.class, brokerReference);
        Endpoint.create(binding, inbox).publish(arguments[2]);
        consumer = new W3CEndpointReferenceBuilder().address(arguments[3]).build();
    }

    public static void main(String[] arguments) {
        // The consumer's threads would keep the JVM alive.
        try {
            Check check = new Check(arguments);
            check.subscription();
            check.pullPoint();
            check.registration();
            check.lifetime();
            check.faults();
            System.exit(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private void subscription() throws Exception {
        SubscribeResponse made = broker.subscribe(request(consumer, topic("stock/acme")));
        expect(true, made.getTerminationTime().compare(made.getCurrentTime()) > 0);
        publish("stock/other", "1");
        publish("stock/acme", "2 < ñ");
        NotificationMessageHolderType first = callback();
        expect("2 < ñ", text(first));
        expect(List.of("stock/acme"), first.getTopic().getContent());
        expect(address(made.getSubscriptionReference()), address(first.getSubscriptionReference()));
        expect("1", ((Element) currentMessage("stock/other")).getTextContent());

        var manager = stub(PausableSubscriptionManager.class, made.getSubscriptionReference());
        manager.pauseSubscription(new PauseSubscription());
        publish("stock/acme", "3");
        manager.resumeSubscription(new ResumeSubscription());
        expect("3", text(callback()));

        expect(LATER, manager.renew(renewal(LATER.toXMLFormat())).getTerminationTime());
        expect(null, manager.renew(renewal(null)).getTerminationTime());
        var refusal = fails(UnacceptableTerminationTimeFault.class, () -> manager.renew(renewal("-P1D")));
        Objects.requireNonNull(refusal.getFaultInfo().getMinimumTime());
        manager.unsubscribe(new Unsubscribe());
        fails(ResourceUnknownFault.class, () -> manager.unsubscribe(new Unsubscribe()));
    }

    private void pullPoint() throws Exception {
        var creator = stub(org.oasis_open.docs.wsn.bw_2.CreatePullPoint.class, brokerReference);
        W3CEndpointReference reference = creator.createPullPoint(new CreatePullPoint()).getPullPoint();
        PullPoint pullPoint = stub(PullPoint.class, reference);
        pullPoint.notify(notification("direct", "1"));
        broker.subscribe(request(reference, topic("pulled")));
        publish("pulled", "2");
        GetMessages one = new GetMessages();
        one.setMaximumNumber(BigInteger.ONE);
        List<String> pulled = new ArrayList<>();
        while (pulled.size() < 2) {
            pullPoint.getMessages(one).getNotificationMessage().forEach(each -> pulled.add(text(each)));
        }
        expect(List.of("1", "2"), pulled);
        pullPoint.destroyPullPoint(new DestroyPullPoint());
        fails(ResourceUnknownFault.class, () -> pullPoint.getMessages(one));
    }

    private void registration() throws Exception {
        RegisterPublisher request = new RegisterPublisher();
        request.getTopic().add(topic("registered"));
        request.setInitialTerminationTime(LATER);
        var reference = broker.registerPublisher(request).getPublisherRegistrationReference();
        QName topics = new QName("http://docs.oasis-open.org/wsn/br-2", "Topic");
        var offered = (JAXBElement<?>) property(reference, topics);
        expect(List.of("registered"), ((TopicExpressionType) offered.getValue()).getContent());
        stub(PublisherRegistrationManager.class, reference).destroyRegistration(new DestroyRegistration());

        request.setDemand(true);
        fails(PublisherRegistrationRejectedFault.class, () -> broker.registerPublisher(request));
    }

    private void lifetime() throws Exception {
        var reference = broker.subscribe(request(consumer, topic("idle"))).getSubscriptionReference();
        var request = new org.oasis_open.docs.wsrf.rl_2.SetTerminationTime();
        var lifetimes = new org.oasis_open.docs.wsrf.rl_2.ObjectFactory();
        request.setRequestedTerminationTime(lifetimes.createSetTerminationTimeRequestedTerminationTime(LATER));
        var scheduler = stub(ScheduledResourceTermination.class, reference);
        expect(LATER, scheduler.setTerminationTime(request).getNewTerminationTime());
        var time = (JAXBElement<?>) property(reference, TERMINATION_TIME);
        expect(LATER, ((TerminationTime) time.getValue()).getValue());

        QName unknown = new QName("urn:example:market", "Colour");
        fails(InvalidResourcePropertyQNameFault.class, () -> property(reference, unknown));
        stub(ImmediateResourceTermination.class, reference).destroy();
        fails(ResourceUnknownFault.class, () -> property(reference, TERMINATION_TIME));
    }

    private void faults() {
        var silence = fails(NoCurrentMessageOnTopicFault.class, () -> currentMessage("silent"));
        expect(silence.getMessage(), silence.getFaultInfo().getDescription().get(0).getValue());

        TopicExpressionType foreign = topic("stock");
        foreign.setDialect("urn:example:dialect");
        fails(TopicExpressionDialectUnknownFault.class, () -> broker.subscribe(request(consumer, foreign)));

        Subscribe filtered = request(consumer, topic("stock"));
        filtered.getFilter().getAny().add(quote("1"));
        var refusal = fails(InvalidFilterFault.class, () -> broker.subscribe(filtered));
        expect(List.of(new QName("urn:example:market", "Quote")), refusal.getFaultInfo().getUnknownFilter());
    }

    private <T> T stub(Class<T> portType, W3CEndpointReference reference) {
        JaxWsProxyFactoryBean factory = new JaxWsProxyFactoryBean();
        factory.setAddress(address(reference));
        factory.setBindingId(binding);
        if (isSoap12) {
            factory.getFeatures().add(new WSAddressingFeature());
        }
        // So that properties come back with their official types.
        Class<?>[] more = {
            ObjectFactory.class,
            org.oasis_open.docs.wsn.br_2.ObjectFactory.class,
            org.oasis_open.docs.wsrf.rl_2.ObjectFactory.class,
        };
        factory.setProperties(new HashMap<>(Map.of("jaxb.additionalContextClasses", more)));
        // SOAP 1.2 gives a sender's fault the status 400, whose body CXF reads only on request.
        factory.getProperties().put("org.apache.cxf.transport.process_fault_on_http_400", true);
        return factory.create(portType);
    }

    private Object property(W3CEndpointReference resource, QName name) throws Exception {
        return stub(GetResourceProperty.class, resource).getResourceProperty(name).getAny().get(0);
    }

    private Object currentMessage(String path) throws Exception {
        GetCurrentMessage request = new GetCurrentMessage();
        request.setTopic(topic(path));
        return broker.getCurrentMessage(request).getAny().get(0);
    }

    private void publish(String path, String price) {
        broker.notify(notification(path, price));
    }

    private NotificationMessageHolderType callback() throws InterruptedException {
        return Objects.requireNonNull(inbox.messages.poll(2, TimeUnit.MINUTES), "no callback came");
    }

    private static Subscribe request(W3CEndpointReference consumer, TopicExpressionType topic) {
        Subscribe request = new Subscribe();
        request.setConsumerReference(consumer);
        request.setFilter(new FilterType());
        request.getFilter().getAny().add(WSN.createTopicExpression(topic));
        request.setInitialTerminationTime(WSN.createSubscribeInitialTerminationTime("PT1H"));
        return request;
    }

    private static Renew renewal(String time) {
        Renew request = new Renew();
        request.setTerminationTime(time);
        return request;
    }

    private static Notify notification(String path, String price) {
        NotificationMessageHolderType holder = new NotificationMessageHolderType();
        holder.setTopic(topic(path));
        holder.setMessage(new NotificationMessageHolderType.Message());
        holder.getMessage().setAny(quote(price));
        Notify request = new Notify();
        request.getNotificationMessage().add(holder);
        return request;
    }

    private static TopicExpressionType topic(String path) {
        TopicExpressionType topic = new TopicExpressionType();
        topic.setDialect(CONCRETE);
        topic.getContent().add(path);
        return topic;
    }

    private static Element quote(String price) {
        Element quote = DOMUtils.createDocument().createElementNS("urn:example:market", "m:Quote");
        quote.setTextContent(price);
        return quote;
    }

    private static String text(NotificationMessageHolderType holder) {
        return ((Element) holder.getMessage().getAny()).getTextContent();
    }

    private static String address(W3CEndpointReference reference) {
        return ProviderImpl.convertToInternal(reference).getAddress().getValue();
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
