package qpid;

import jakarta.jms.BytesMessage;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** What an application puts in a message. Values are equal only if their types are too. */
record Contents(
        String kind, Object body, Map<String, Object> properties, String type, String correlationId, String replyTo) {

    static Contents of(Message message) throws JMSException {
        if (message instanceof TextMessage text) {
            return of(message, "text", text.getText());
        } else if (message instanceof BytesMessage) {
            return of(message, "bytes", comparable(message.getBody(byte[].class)));
        } else if (message instanceof MapMessage map) {
            return of(message, "map", entries(map));
        } else if (message instanceof StreamMessage stream) {
            return of(message, "stream", values(stream));
        } else if (message instanceof ObjectMessage object) {
            return of(message, "object", object.getObject());
        }
        return of(message, "empty", null);
    }

    private static Contents of(Message message, String kind, Object body) throws JMSException {
        Map<String, Object> properties = new TreeMap<>();
        for (String name : names(message.getPropertyNames())) {
            properties.put(name, message.getObjectProperty(name));
        }
        // The receiver's provider adds it.
        properties.remove("JMSXDeliveryCount");
        return new Contents(kind, body, properties, message.getJMSType(), message.getJMSCorrelationID(),
                describe(message.getJMSReplyTo()));
    }

    static String describe(Destination destination) throws JMSException {
        if (destination instanceof Queue queue) {
            return "queue:" + queue.getQueueName();
        }
        return destination instanceof Topic topic ? "topic:" + topic.getTopicName() : null;
    }

    private static Map<String, Object> entries(MapMessage map) throws JMSException {
        Map<String, Object> entries = new TreeMap<>();
        for (String name : names(map.getMapNames())) {
            entries.put(name, comparable(map.getObject(name)));
        }
        return entries;
    }

    private static List<Object> values(StreamMessage stream) throws JMSException {
        List<Object> values = new ArrayList<>();
        try {
            while (true) {
                values.add(comparable(stream.readObject()));
            }
        } catch (MessageEOFException end) {
            return values;
        }
    }

    private static List<String> names(Enumeration<?> enumeration) {
        List<String> names = new ArrayList<>();
        enumeration.asIterator().forEachRemaining(name -> names.add((String) name));
        return names;
    }

    private static Object comparable(Object value) {
        return value instanceof byte[] bytes ? ByteBuffer.wrap(bytes) : value;
    }
}
