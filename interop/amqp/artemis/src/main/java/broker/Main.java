package broker;

import java.io.File;
import java.util.Set;
import org.apache.activemq.artemis.api.core.QueueConfiguration;
import org.apache.activemq.artemis.api.core.RoutingType;
import org.apache.activemq.artemis.api.core.SimpleString;
import org.apache.activemq.artemis.core.config.Configuration;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.config.impl.SecurityConfiguration;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.core.settings.impl.AddressSettings;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;
import org.apache.activemq.artemis.spi.core.security.jaas.InVMLoginModule;

/**
 * Arguments: the data directory, the port, and the key store for TLS on the port after it. Port 0
 * is a rehearsal: the broker starts on any free ports, and stops again.
 */
public final class Main {
    private static final String USER = "jms";
    /** May do anything but send to the topic of marks. */
    private static final String GUEST = "guest";
    private static final String PASSWORD = "secret";
    private static final String DEAD_LETTERS = "DLQ";

    private Main() {}

    public static void main(String[] arguments) throws Exception {
        int port = Integer.parseInt(arguments[1]);
        var users = new SecurityConfiguration();
        for (var user : Set.of(USER, GUEST)) {
            users.addUser(user, PASSWORD);
            users.addRole(user, user);
        }

        var broker = new EmbeddedActiveMQ();
        broker.setConfiguration(configuration(new File(arguments[0]), port, arguments[2]));
        broker.setSecurityManager(new ActiveMQJAASSecurityManager(InVMLoginModule.class.getName(), users));
        broker.start();

        // Artemis only logs a failure to start, such as a port that is taken.
        var server = broker.getActiveMQServer();
        var acceptors = server.getRemotingService().getAcceptors().values();
        if (!server.isActive() || acceptors.size() != 2 || !acceptors.stream().allMatch(a -> a.isStarted())) {
            System.exit(1);
        }
        Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(broker)));
        System.out.println("Server startup complete");
        if (port == 0) {
            System.exit(0);
        }
        Thread.currentThread().join();
    }

    private static Configuration configuration(File directory, int port, String keyStore) throws Exception {
        var configuration = new ConfigurationImpl();
        configuration.setBrokerInstance(directory);
        // The credits are those of the broker.xml that Artemis generates.
        var acceptor = "tcp://127.0.0.1:%d?protocols=AMQP;amqpCredits=1000;amqpLowCredits=300";
        configuration.addAcceptorConfiguration("plain", acceptor.formatted(port));
        configuration.addAcceptorConfiguration("tls", acceptor.formatted(port == 0 ? 0 : port + 1) + ";sslEnabled=true");
        for (var tls : configuration.getAcceptorConfigurations()) {
            if (tls.getName().equals("tls")) {
                tls.getParams().put("keyStorePath", keyStore);
                tls.getParams().put("keyStorePassword", PASSWORD);
            }
        }
        configuration.setJMXManagementEnabled(false);
        configuration.setCriticalAnalyzer(false);
        configuration.setMaxDiskUsage(-1);

        configuration.setJournalType(JournalType.NIO);
        configuration.setJournalDatasync(true);
        configuration.setJournalSyncNonTransactional(true);
        configuration.setJournalSyncTransactional(true);
        // In nanoseconds. By default every sync waits for up to 3 ms.
        configuration.setJournalBufferTimeout_NIO(100_000);
        configuration.setPersistDeliveryCountBeforeDelivery(true);

        configuration.putSecurityRoles("#", Set.of(everything(USER), everything(GUEST)));
        configuration.putSecurityRoles("jms-api.marks", Set.of(everything(USER)));
        configuration.addQueueConfiguration(QueueConfiguration.of(DEAD_LETTERS).setRoutingType(RoutingType.ANYCAST));
        configuration.addAddressSetting("#", new AddressSettings()
                .setAutoCreateAddresses(true)
                .setAutoCreateQueues(true)
                .setAutoDeleteAddresses(false)
                .setAutoDeleteQueues(false)
                .setDeadLetterAddress(SimpleString.of(DEAD_LETTERS))
                .setMaxDeliveryAttempts(10));
        configuration.addAddressSetting("patient.#", new AddressSettings().setRedeliveryDelay(3_600_000));
        return configuration;
    }

    private static Role everything(String name) {
        return new Role(name, true, true, true, true, true, true, true, true, true, true, true, true);
    }

    private static void stop(EmbeddedActiveMQ broker) {
        try {
            broker.stop();
        } catch (Exception failure) {
            throw new IllegalStateException(failure);
        }
    }
}
