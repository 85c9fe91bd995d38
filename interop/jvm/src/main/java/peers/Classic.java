package peers;

import jakarta.jms.ConnectionFactory;
import java.nio.file.Path;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.VMPendingQueueMessageStoragePolicy;
import org.apache.activemq.broker.region.policy.VMPendingSubscriberMessageStoragePolicy;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import peers.Workload.Kind;

/** ActiveMQ Classic with KahaDB, on its vm transport. */
final class Classic implements Broker {
    static {
        // Without these two, making the first id listens on every interface and sleeps for 100 ms.
        System.setProperty("activemq.idgenerator.hostname", "localhost");
        System.setProperty("activemq.idgenerator.localport", "1");
        // fdatasync in place of fsync; the journal and its files each have a switch.
        System.setProperty("org.apache.activemq.file.skipMetadataUpdate", "true");
        System.setProperty("org.apache.activemq.kahaDB.files.skipMetadataUpdate", "true");
    }

    private final BrokerService service = new BrokerService();
    private final Workload workload;

    Classic(Workload workload, Path directory) throws Exception {
        this.workload = workload;
        service.setUseJmx(false);
        service.setUseShutdownHook(false);
        service.setAdvisorySupport(false);
        service.setEnableStatistics(false);
        service.setUseVirtualTopics(false);
        service.setDataDirectoryFile(directory.toFile());
        if (workload.needsNoStore()) {
            service.setPersistent(false);
        } else {
            service.setPersistenceAdapter(store(directory));
        }
        service.setDestinationPolicy(policies());
        service.start();
    }

    /** Whether a listener runs on the thread that sends. One that waits for syncs is faster without. */
    private boolean dispatchesDirectly() {
        return !workload.isPersistent() || workload.kind() == Kind.DURABLE_16 || workload.kind() == Kind.DURABLE_TX;
    }

    private KahaDBPersistenceAdapter store(Path directory) {
        var store = new KahaDBPersistenceAdapter();
        store.setDirectory(directory.resolve("kahadb").toFile());
        store.setJournalDiskSyncStrategy("always");
        // With this on, a send outside a transaction is confirmed unsynced if the consumer is quick.
        store.setConcurrentStoreAndDispatchQueues(workload.isPersistent() && !workload.waitsForEachSync());
        if (workload.isPersistent() && workload.kind() != Kind.STARTUP) {
            store.setPreallocationStrategy("zeros");
        }
        return store;
    }

    private PolicyMap policies() {
        var policy = new PolicyEntry();
        policy.setEnableAudit(false);
        policy.setExpireMessagesPeriod(0);
        policy.setOptimizedDispatch(dispatchesDirectly());
        if (!workload.isPersistent()) {
            policy.setPendingQueuePolicy(new VMPendingQueueMessageStoragePolicy());
            policy.setPendingSubscriberPolicy(new VMPendingSubscriberMessageStoragePolicy());
        }
        var policies = new PolicyMap();
        policies.setDefaultEntry(policy);
        return policies;
    }

    @Override
    public ConnectionFactory connectionFactory() {
        boolean async = workload.isKeyed();
        var factory = new ActiveMQConnectionFactory("vm://localhost?create=false&async=" + async);
        factory.setCopyMessageOnSend(false);
        factory.setWatchTopicAdvisories(false);
        factory.setCheckForDuplicates(false);
        factory.setDispatchAsync(!dispatchesDirectly());
        factory.setAlwaysSessionAsync(!dispatchesDirectly());
        return factory;
    }

    @Override
    public int individualMode() {
        return ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
    }

    @Override
    public void stop() throws Exception {
        service.stop();
        service.waitUntilStopped();
    }
}
