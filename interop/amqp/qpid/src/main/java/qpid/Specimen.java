package qpid;

import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import java.util.LinkedHashMap;
import java.util.Map;

/** A message and how it is sent. The Rust side builds each of these for itself, by the same name. */
record Specimen(Message message, int deliveryMode, int priority, long timeToLive, long delay) {
    private static final String TEXT = "tea, thé, 茶, \uD83C\uDF75 and \0";
    private static final int LARGE = 1_000_000;
    private static final long HOUR = 3_600_000;

    private Specimen(Message message) {
        this(message, DeliveryMode.PERSISTENT, Message.DEFAULT_PRIORITY, 0, 0);
    }

    static Specimen named(String name, Session session) throws JMSException {
        return switch (name) {
            case "empty" -> new Specimen(session.createMessage());
            case "text" -> new Specimen(session.createTextMessage(TEXT));
            case "empty-text" -> new Specimen(session.createTextMessage(""));
            case "null-text" -> new Specimen(session.createTextMessage());
            case "bytes" -> bytes(session, 256);
            case "empty-bytes" -> bytes(session, 0);
            case "large-bytes" -> bytes(session, LARGE);
            case "map" -> map(session, values());
            case "empty-map" -> map(session, Map.of());
            case "stream" -> stream(session, values());
            case "empty-stream" -> stream(session, Map.of());
            case "object" -> new Specimen(session.createObjectMessage("serialized"));
            case "null-property" -> nullProperty(session);
            case "wanted" -> wanted(session);
            case "decoy" -> decoy(session);
            case "delayed" -> new Specimen(session.createMessage(), DeliveryMode.PERSISTENT, 0, 0, 200);
            default -> throw new IllegalArgumentException("no specimen is named " + name);
        };
    }

    private static Specimen nullProperty(Session session) throws JMSException {
        var message = session.createMessage();
        message.setStringProperty("aNull", null);
        return new Specimen(message);
    }

    private static Specimen bytes(Session session, int length) throws JMSException {
        var message = session.createBytesMessage();
        for (int index = 0; index < length; index++) {
            message.writeByte((byte) index);
        }
        message.reset();
        return new Specimen(message);
    }

    /** One of each type that a property can have. */
    private static Map<String, Object> properties() {
        Map<String, Object> values = new LinkedHashMap<>();
        values.put("aBoolean", true);
        values.put("aByte", Byte.MIN_VALUE);
        values.put("aShort", Short.MIN_VALUE);
        values.put("anInt", Integer.MIN_VALUE);
        values.put("aLong", Long.MAX_VALUE);
        values.put("aFloat", 1.5f);
        values.put("aDouble", -2.5e300);
        values.put("aString", "thé");
        return values;
    }

    /** One of each type that a map or a stream can hold. */
    private static Map<String, Object> values() {
        Map<String, Object> values = properties();
        values.put("aChar", '茶');
        values.put("someBytes", new byte[] {0, -1});
        values.put("aNull", null);
        return values;
    }

    private static Specimen map(Session session, Map<String, Object> values) throws JMSException {
        MapMessage message = session.createMapMessage();
        for (var entry : values.entrySet()) {
            message.setObject(entry.getKey(), entry.getValue());
        }
        return new Specimen(message);
    }

    private static Specimen stream(Session session, Map<String, Object> values) throws JMSException {
        StreamMessage message = session.createStreamMessage();
        for (Object value : values.values()) {
            message.writeObject(value);
        }
        message.reset();
        return new Specimen(message);
    }

    private static Specimen wanted(Session session) throws JMSException {
        Message message = session.createTextMessage("wanted");
        for (var entry : properties().entrySet()) {
            message.setObjectProperty(entry.getKey(), entry.getValue());
        }
        message.setStringProperty("JMSXGroupID", "table 7");
        message.setIntProperty("JMSXGroupSeq", 3);
        message.setJMSType("order");
        message.setJMSCorrelationID("chosen by the application");
        message.setJMSReplyTo(session.createQueue("replies"));
        return new Specimen(message, DeliveryMode.PERSISTENT, 7, HOUR, 0);
    }

    /** Differs from the wanted one in all that a selector can see. */
    private static Specimen decoy(Session session) throws JMSException {
        Message message = session.createTextMessage("decoy");
        message.setBooleanProperty("aBoolean", false);
        message.setIntProperty("anInt", 0);
        message.setStringProperty("aString", "");
        message.setJMSType("refund");
        message.setJMSCorrelationID("ID:AMQP_ULONG:42");
        message.setJMSReplyTo(session.createTopic("announcements"));
        return new Specimen(message, DeliveryMode.NON_PERSISTENT, 9, 0, 0);
    }
}
