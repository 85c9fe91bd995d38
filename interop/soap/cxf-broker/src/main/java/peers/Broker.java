package peers;

import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.BrokerService;
import org.apache.cxf.wsn.services.JaxwsCreatePullPoint;
import org.apache.cxf.wsn.services.JaxwsNotificationBroker;

/** CXF's broker at a port of 127.0.0.1. Its own launcher would listen on every interface. */
public final class Broker {
    private Broker() {}

    public static void main(String[] arguments) throws Exception {
        BrokerService jms = new BrokerService();
        jms.setPersistent(false);
        jms.setUseJmx(false);
        jms.start();
        var connections = new ActiveMQConnectionFactory("vm://localhost?create=false");
        String base = "http://127.0.0.1:" + arguments[0] + "/wsn/";

        var broker = new JaxwsNotificationBroker("Broker", connections);
        broker.setAddress(base + "NotificationBroker");
        broker.init();
        var pullPoints = new JaxwsCreatePullPoint("PullPoints", connections);
        pullPoints.setAddress(base + "CreatePullPoint");
        pullPoints.init();
        System.out.println("ready");
        Thread.currentThread().join();
    }
}
