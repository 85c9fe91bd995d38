package peers;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageListener;

/** A listener whose failure ends the run. */
@FunctionalInterface
interface Listener extends MessageListener {
    void handle(Message message) throws JMSException;

    @Override
    default void onMessage(Message message) {
        try {
            handle(message);
        } catch (JMSException | RuntimeException failure) {
            Abort.because(failure);
        }
    }
}
