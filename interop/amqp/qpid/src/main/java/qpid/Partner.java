package qpid;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.Objects;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * The Java side of the tests, which knows Qpid JMS only as its connection factory. Its argument is
 * the broker's URL. It answers each line of input, whose fields tabs divide, with one line, and
 * exits at the first thing that is wrong.
 */
public final class Partner {
    private static final long PATIENCE_MILLIS = 60_000;

    private final Connection connection;
    private final Session session;
    private final MessageProducer producer;
    private MessageConsumer consumer;

    private Partner(Connection connection) throws JMSException {
        this.connection = connection;
        session = connection.createSession();
        producer = session.createProducer(null);
        connection.start();
    }

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new JmsConnectionFactory("jms", "secret", arguments[0]);
        try (Connection connection = factory.createConnection()) {
            var partner = new Partner(connection);
            var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                System.out.println(partner.answer(line.split("\t", -1)));
            }
        }
    }

    private String answer(String[] fields) throws JMSException {
        switch (fields[0]) {
            case "send" -> {
                return send(destination(fields[1]), Specimen.named(fields[2], session));
            }
            case "expect" -> {
                return expect(Specimen.named(fields[1], session));
            }
            case "take" -> {
                return receive(consumer).getBody(String.class);
            }
            case "request" -> {
                return request(destination(fields[1]), fields[2], fields[3]);
            }
            case "pass-on" -> producer.send(destination(fields[1]), receive(consumer));
            case "ask" -> ask(destination(fields[1]), fields[2]);
            case "send-expired" -> sendExpired(destination(fields[1]), fields[2]);
            case "consume" -> consumer = session.createConsumer(destination(fields[1]), fields[2]);
            case "share" -> consumer = session.createSharedDurableConsumer(session.createTopic(fields[1]), fields[2]);
            case "subscribe-no-local" ->
                consumer = session.createDurableConsumer(session.createTopic(fields[1]), fields[1], fields[2], true);
            case "disconnect" -> connection.close();
            case "close" -> consumer.close();
            case "unsubscribe" -> session.unsubscribe(fields[1]);
            case "respond" -> respond(fields[1], fields[2].equals("message-id"));
            default -> throw new IllegalArgumentException("no command is named " + fields[0]);
        }
        return "";
    }

    private Destination destination(String text) throws JMSException {
        String name = text.substring(text.indexOf(':') + 1);
        return text.startsWith("topic:") ? session.createTopic(name) : session.createQueue(name);
    }

    private String send(Destination to, Specimen specimen) throws JMSException {
        producer.setDeliveryDelay(specimen.delay());
        producer.send(to, specimen.message(), specimen.deliveryMode(), specimen.priority(), specimen.timeToLive());
        producer.setDeliveryDelay(0);
        return assignedHeaders(specimen.message());
    }

    private String expect(Specimen specimen) throws JMSException {
        Message message = receive(consumer);
        check(Contents.of(specimen.message()), Contents.of(message));
        check(false, message.getJMSRedelivered());
        check(1, message.getIntProperty("JMSXDeliveryCount"));
        return assignedHeaders(message);
    }

    /** The Rust side compares these with what it sees. */
    private static String assignedHeaders(Message message) throws JMSException {
        String mode = message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT ? "PERSISTENT" : "NON_PERSISTENT";
        return "%s %s %s %d %d %d %d".formatted(message.getJMSMessageID(),
                Contents.describe(message.getJMSDestination()), mode, message.getJMSPriority(),
                message.getJMSTimestamp(), message.getJMSExpiration(), message.getJMSDeliveryTime());
    }

    /** Without a correlation id, the reply must carry the request's message id. */
    private String request(Destination to, String text, String correlationId) throws JMSException {
        Message request = session.createTextMessage(text);
        request.setJMSReplyTo(session.createTemporaryQueue());
        request.setJMSCorrelationID(correlationId.isEmpty() ? null : correlationId);
        try (MessageConsumer replies = session.createConsumer(request.getJMSReplyTo())) {
            producer.send(to, request);
            Message reply = receive(replies);
            check(correlationId.isEmpty() ? request.getJMSMessageID() : correlationId, reply.getJMSCorrelationID());
            return reply.getBody(String.class);
        }
    }

    /** Sends a request whose reply-to is any address, and waits for no reply. */
    private void ask(Destination to, String address) throws JMSException {
        Message request = session.createTextMessage("");
        request.setJMSReplyTo(session.createQueue(address));
        producer.send(to, request);
    }

    /** Its time is over on return, yet its header has no time to live, which is all that RabbitMQ reads. */
    private void sendExpired(Destination to, String text) throws JMSException {
        Message message = session.createTextMessage(text);
        message.setLongProperty("JMS_AMQP_TTL", 0);
        producer.send(to, message, DeliveryMode.PERSISTENT, Message.DEFAULT_PRIORITY, 1);
        while (System.currentTimeMillis() <= message.getJMSExpiration()) {
            Thread.onSpinWait();
        }
    }

    /** Replies with each request's text in capitals. */
    private void respond(String queue, boolean byMessageId) throws JMSException {
        Session own = connection.createSession();
        MessageProducer replies = own.createProducer(null);
        own.createConsumer(own.createQueue(queue)).setMessageListener(request -> {
            try {
                Message reply = own.createTextMessage(request.getBody(String.class).toUpperCase(Locale.ROOT));
                reply.setJMSCorrelationID(byMessageId ? request.getJMSMessageID() : request.getJMSCorrelationID());
                replies.send(request.getJMSReplyTo(), reply);
            } catch (JMSException | RuntimeException failure) {
                failure.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
    }

    private static Message receive(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE_MILLIS), "no message came");
    }

    private static void check(Object expected, Object actual) {
        if (!expected.equals(actual)) {
            throw new IllegalStateException("expected " + expected + ", and got " + actual);
        }
    }
}
