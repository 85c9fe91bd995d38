package peers;

import jakarta.jms.BytesMessage;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.nio.ByteBuffer;
import java.time.Duration;

/** A producer whose bodies begin with its index and the message's number. */
final class Sender {
    static final int BODY_BYTES = 128;

    private final Session session;
    private final MessageProducer producer;
    private final ByteBuffer body = ByteBuffer.allocate(BODY_BYTES);

    Sender(Session session, Destination destination, int deliveryMode, int index) throws JMSException {
        this.session = session;
        producer = session.createProducer(destination);
        producer.setDeliveryMode(deliveryMode);
        producer.setDisableMessageID(true);
        producer.setDisableMessageTimestamp(true);
        body.putInt(0, index);
    }

    void setTimeToLive(Duration time) throws JMSException {
        // An expiry is counted from the timestamp.
        producer.setDisableMessageTimestamp(false);
        producer.setTimeToLive(time.toMillis());
    }

    Message message(long number) throws JMSException {
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(body.putLong(Integer.BYTES, number).array());
        return message;
    }

    void send(Message message) throws JMSException {
        producer.send(message);
    }
}
