package peers;

import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** Checks that one consumer gets every {@code step}th message of each sender, once and in order. */
final class Sequence {
    private final ByteBuffer body = ByteBuffer.allocate(Sender.BODY_BYTES);
    private final long[] expected;
    private final int step;

    Sequence(int senders, long first, int step) {
        expected = new long[senders];
        Arrays.fill(expected, first);
        this.step = step;
    }

    static Sequence ofEveryMessage(int senders) {
        return new Sequence(senders, 0, 1);
    }

    /** Returns the message's number. */
    long read(Message message) throws JMSException {
        if (!(message instanceof BytesMessage bytes) || bytes.readBytes(body.array()) != Sender.BODY_BYTES) {
            throw new IllegalStateException("expected a body of " + Sender.BODY_BYTES + " bytes, got " + message);
        }
        return body.getLong(Integer.BYTES);
    }

    /** The same, for a message that must be the next. */
    long check(Message message) throws JMSException {
        long number = read(message);
        int sender = body.getInt(0);
        if (number != expected[sender]) {
            throw new IllegalStateException(
                    "expected message " + expected[sender] + " of sender " + sender + ", got " + number);
        }
        expected[sender] += step;
        return number;
    }
}
