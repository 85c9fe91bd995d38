package peers;

import draft.NotificationConsumer;
import draft.NotificationMessageHolderType;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.axis.configuration.FileProvider;
import org.apache.axis.transport.http.SimpleAxisServer;

/** A consumer in Axis's own server, deployed as its generator describes. */
public final class Inbox implements NotificationConsumer {
    private static final BlockingQueue<NotificationMessageHolderType> MESSAGES = new LinkedBlockingQueue<>();

    /** Axis makes one for each call. */
    public Inbox() {}

    @Override
    public void notify(NotificationMessageHolderType[] messages) {
        MESSAGES.addAll(List.of(messages));
    }

    static NotificationMessageHolderType next() throws InterruptedException {
        return Objects.requireNonNull(MESSAGES.poll(2, TimeUnit.MINUTES), "no callback came");
    }

    static void listen(int port) throws Exception {
        String deployment;
        try (InputStream generated = Inbox.class.getResourceAsStream("/consumer/deploy.wsdd")) {
            deployment = new String(generated.readAllBytes(), StandardCharsets.UTF_8);
        }
        String routing = """
                <transport name="SimpleHTTP"><requestFlow>
                <handler type="java:org.apache.axis.handlers.http.URLMapper"/>
                </requestFlow></transport></deployment>""";
        // Axis writes an untyped element for xsd:anyType, but reads one only if it is told how.
        String elements = """
                <typeMapping xmlns:xsd="http://www.w3.org/2001/XMLSchema" qname="xsd:anyType"
                    type="java:java.lang.Object" encodingStyle=""
                    serializer="org.apache.axis.encoding.ser.ElementSerializerFactory"
                    deserializer="org.apache.axis.encoding.ser.ElementDeserializerFactory"/>
                </service>""";
        deployment = deployment
                .replace("</service>", elements)
                .replace("draft.NotificationConsumerSOAPBindingImpl", Inbox.class.getName())
                .replace("</deployment>", routing);
        SimpleAxisServer server = new SimpleAxisServer();
        server.setMyConfig(new FileProvider(new ByteArrayInputStream(deployment.getBytes(StandardCharsets.UTF_8))));
        server.setServerSocket(new ServerSocket(port, 0, InetAddress.getByName("127.0.0.1")));
        server.start(true);
    }
}
