package peers;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;

/** The connections of one run. Each session has its own, so that none waits for another. */
final class Client implements AutoCloseable {
    private final ConnectionFactory factory;
    private final List<Connection> connections = new ArrayList<>();

    Client(ConnectionFactory factory) {
        this.factory = factory;
    }

    Session session(int mode) throws JMSException {
        Connection connection = factory.createConnection();
        connections.add(connection);
        connection.start();
        return connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    @Override
    public void close() throws JMSException {
        for (Connection connection : connections) {
            connection.close();
        }
    }
}
