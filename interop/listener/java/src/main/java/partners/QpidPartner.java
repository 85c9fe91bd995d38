package partners;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The part that test_clients.py describes, on Qpid JMS. */
public final class QpidPartner {
    private QpidPartner() {}

    private interface Handler {
        void handle(Message message) throws JMSException;
    }

    static Message note(Session session, String name, int number) throws JMSException {
        TextMessage message = session.createTextMessage("\u00e9".repeat(number == 2 ? 300_000 : 3));
        message.setStringProperty("sender", name);
        message.setIntProperty("n", number);
        return message;
    }

    static void report(String where, Message message) throws JMSException {
        long letters = message.getBody(String.class).chars().filter(letter -> letter == '\u00e9').count();
        System.out.println(where + " " + message.getStringProperty("sender") + " " + message.getObjectProperty("n") + " " + letters);
    }

    private static void listen(Session session, Destination source, String selector, Handler handler) throws JMSException {
        session.createConsumer(source, selector).setMessageListener(message -> {
            try {
                handler.handle(message);
            } catch (JMSException failure) {
                System.out.println(failure);
            }
        });
    }

    public static void main(String[] arguments) throws Exception {
        String name = arguments[1];
        try (Connection connection = new JmsConnectionFactory(name, "secret", "amqp://" + arguments[0]).createConnection()) {
            Session in = connection.createSession();
            Destination replies = in.createTemporaryQueue();
            MessageProducer replier = in.createProducer(null);
            listen(in, in.createQueue("inbox." + name), "n > 0", message -> report("inbox", message));
            listen(in, in.createTopic("news"), null, message -> report("news", message));
            listen(in, replies, null, message -> System.out.println("reply " + message.getBody(String.class) + " " + message.getJMSCorrelationID()));
            listen(in, in.createQueue("ask." + name), null, request -> {
                Message reply = in.createTextMessage(name);
                reply.setJMSCorrelationID(request.getJMSCorrelationID());
                replier.send(request.getJMSReplyTo(), reply);
            });
            connection.start();
            System.out.println("ready");
            System.in.read();

            Session out = connection.createSession(Session.SESSION_TRANSACTED);
            MessageProducer producer = out.createProducer(null);
            producer.send(out.createTopic("news"), note(out, name, 9));
            out.rollback();
            for (String peer : List.of(arguments).subList(2, arguments.length)) {
                for (int number = 0; number < 3; number++) {
                    producer.send(out.createQueue("inbox." + peer), note(out, name, number));
                }
                Message request = out.createTextMessage("who");
                request.setJMSReplyTo(replies);
                request.setJMSCorrelationID("to-" + peer);
                producer.send(out.createQueue("ask." + peer), request);
            }
            producer.send(out.createTopic("news"), note(out, name, 1));
            out.commit();
            System.in.readAllBytes();
        }
    }
}
