package peers;

import jakarta.jms.ConnectionFactory;
import java.nio.file.Path;
import org.apache.activemq.artemis.api.jms.ActiveMQJMSConstants;
import org.apache.activemq.artemis.core.config.Configuration;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.ActiveMQServer;
import org.apache.activemq.artemis.core.server.ActiveMQServers;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;
import peers.Workload.Kind;

/** ActiveMQ Artemis with its file journal, on its in-VM transport. */
final class Artemis implements Broker {
    private static final String URL = "vm://0";

    private final ActiveMQServer server;
    private final ActiveMQConnectionFactory factory;

    Artemis(Workload workload, Path directory) throws Exception {
        var configuration = new ConfigurationImpl();
        configuration.setBrokerInstance(directory.toFile());
        configuration.addAcceptorConfiguration("in-vm", URL);
        configuration.setJMXManagementEnabled(false);
        configuration.setSecurityEnabled(false);
        configuration.setCriticalAnalyzer(false);
        configuration.getWildcardConfiguration().setRoutingEnabled(false);
        configuration.setMaxDiskUsage(-1);
        configuration.setThreadPoolMaxSize(Runtime.getRuntime().availableProcessors());
        configuration.setPersistenceEnabled(!workload.needsNoStore());
        tuneJournal(configuration, workload);
        server = ActiveMQServers.newActiveMQServer(configuration, null, null, !workload.needsNoStore());
        server.start();

        factory = new ActiveMQConnectionFactory(URL);
        factory.setProducerWindowSize(-1);
        factory.setConsumerWindowSize(-1);
        factory.setCacheDestinations(true);
        factory.setBlockOnDurableSend(true);
        // Otherwise a crash repeats any number of messages, where JMS allows one.
        factory.setBlockOnAcknowledge(workload.isPersistent() && workload.kind() == Kind.QUEUE);
    }

    private static void tuneJournal(Configuration configuration, Workload workload) {
        configuration.setJournalDatasync(true);
        configuration.setJournalSyncNonTransactional(true);
        configuration.setJournalSyncTransactional(true);
        boolean isShared = workload.isPersistent() && workload.producers() + workload.consumers() > 2;
        boolean batched = isShared || workload.kind() == Kind.DURABLE_TX;
        configuration.setJournalType(batched ? JournalType.MAPPED : JournalType.NIO);
        // In nanoseconds, for MAPPED too. Waiting pays only if other sessions can join the sync.
        configuration.setJournalBufferTimeout_NIO(isShared ? 100_000 : 0);
        if (workload.kind() == Kind.STARTUP) {
            // Journal files are filled with zeros before the broker starts.
            configuration.setJournalFileSize(1 << 20);
        }
    }

    @Override
    public ConnectionFactory connectionFactory() {
        return factory;
    }

    @Override
    public int individualMode() {
        return ActiveMQJMSConstants.INDIVIDUAL_ACKNOWLEDGE;
    }

    @Override
    public void stop() throws Exception {
        factory.close();
        server.stop();
    }
}
