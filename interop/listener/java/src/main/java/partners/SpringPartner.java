package partners;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.jms.annotation.EnableJms;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.jms.config.JmsListenerEndpointRegistry;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/** The part that test_clients.py describes, on Spring's JmsTemplate and JmsListener, with pooled connections. */
@Configuration
@EnableJms
public class SpringPartner {
    private static final String NAME = "spring";
    private static String address;
    private final AtomicBoolean hasFailed = new AtomicBoolean();

    @Bean(destroyMethod = "stop")
    JmsPoolConnectionFactory connectionFactory() {
        var pool = new JmsPoolConnectionFactory();
        pool.setConnectionFactory(new JmsConnectionFactory(NAME, "secret", "amqp://" + address));
        return pool;
    }

    /** Its sessions are transacted, as Spring Boot makes them. */
    @Bean
    DefaultJmsListenerContainerFactory jmsListenerContainerFactory(ConnectionFactory connections) {
        var factory = new DefaultJmsListenerContainerFactory();
        factory.setConnectionFactory(connections);
        factory.setSessionTransacted(true);
        factory.setErrorHandler(expected -> {});
        return factory;
    }

    @Bean
    DefaultJmsListenerContainerFactory topics(ConnectionFactory connections) {
        var factory = new DefaultJmsListenerContainerFactory();
        factory.setConnectionFactory(connections);
        factory.setPubSubDomain(true);
        return factory;
    }

    /** It fails once, and that message must come again. */
    @JmsListener(destination = "inbox." + NAME, selector = "n > 0")
    public void inbox(Message message) throws JMSException {
        if (!hasFailed.getAndSet(true)) {
            throw new IllegalStateException("not now");
        }
        QpidPartner.report("inbox", message);
    }

    @JmsListener(destination = "news", containerFactory = "topics")
    public void news(Message message) throws JMSException {
        QpidPartner.report("news", message);
    }

    @JmsListener(destination = "ask." + NAME)
    public String answer(String request) {
        return NAME;
    }

    public static void main(String[] arguments) throws Exception {
        address = arguments[0];
        try (var context = new AnnotationConfigApplicationContext(SpringPartner.class)) {
            for (var container : context.getBean(JmsListenerEndpointRegistry.class).getListenerContainers()) {
                while (!((DefaultMessageListenerContainer) container).isRegisteredWithDestination()) {
                    Thread.sleep(10);
                }
            }
            System.out.println("ready");
            System.in.read();

            var template = new JmsTemplate(context.getBean(ConnectionFactory.class));
            for (String peer : List.of(arguments).subList(2, arguments.length)) {
                for (int number : List.of(0, 1, 2)) {
                    template.send("inbox." + peer, session -> QpidPartner.note(session, NAME, number));
                }
                Message reply = template.sendAndReceive("ask." + peer, session -> {
                    Message request = session.createTextMessage("who");
                    request.setJMSCorrelationID("to-" + peer);
                    return request;
                });
                System.out.println("reply " + reply.getBody(String.class) + " " + reply.getJMSCorrelationID());
            }
            template.setPubSubDomain(true);
            template.send("news", session -> QpidPartner.note(session, NAME, 1));
            System.in.readAllBytes();
        }
    }
}
