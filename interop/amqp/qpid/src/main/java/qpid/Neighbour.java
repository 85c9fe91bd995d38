package qpid;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.GetResponse;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * A program that speaks AMQP 0-9-1 to RabbitMQ, and knows nothing of JMS. Its argument is the broker's
 * URL, and it is spoken to as {@link Partner} is. Bodies are in hexadecimal, and settings are NAME=VALUE.
 */
public final class Neighbour {
    private static final long PATIENCE_MILLIS = 60_000;

    private final Connection connection;
    private final Channel channel;

    private Neighbour(Connection connection) throws IOException {
        this.connection = connection;
        channel = connection.createChannel();
        channel.confirmSelect();
    }

    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        try (Connection connection = factory.newConnection()) {
            var neighbour = new Neighbour(connection);
            var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                System.out.println(neighbour.answer(line.split("\t", -1)));
            }
        }
    }

    private String answer(String[] fields) throws Exception {
        switch (fields[0]) {
            case "declare" -> {
                return channel.queueDeclare(fields[1], true, false, false, settings(fields, 2)).getQueue();
            }
            case "exists" -> {
                return String.valueOf(exists(fields[1]));
            }
            case "get" -> {
                return get(fields[1]);
            }
            case "bind" -> channel.queueBind(fields[1], fields[2], fields[3]);
            case "delete" -> channel.queueDelete(fields[1]);
            case "publish" -> publish(fields[1], HexFormat.of().parseHex(fields[2]), settings(fields, 3));
            default -> throw new IllegalArgumentException("no command is named " + fields[0]);
        }
        return "";
    }

    private static Map<String, Object> settings(String[] fields, int from) {
        Map<String, Object> all = new HashMap<>();
        Arrays.stream(fields).skip(from).map(field -> field.split("=", 2)).forEach(pair -> all.put(pair[0], pair[1]));
        return all;
    }

    private boolean exists(String queue) throws Exception {
        // The broker closes the channel of a question about a queue that it lacks.
        try (Channel own = connection.createChannel()) {
            own.queueDeclarePassive(queue);
            return true;
        } catch (IOException absent) {
            return false;
        }
    }

    /** A setting that is no basic property is a header. */
    private void publish(String queue, byte[] body, Map<String, Object> settings) throws Exception {
        var properties = new BasicProperties.Builder()
                .deliveryMode(2)
                .appId((String) settings.remove("app-id"))
                .contentEncoding((String) settings.remove("content-encoding"))
                .contentType((String) settings.remove("content-type"))
                .expiration((String) settings.remove("expiration"))
                .replyTo((String) settings.remove("reply-to"))
                .type((String) settings.remove("type"))
                .headers(settings);
        channel.basicPublish("", queue, properties.build(), body);
        channel.waitForConfirmsOrDie(PATIENCE_MILLIS);
    }

    /** Gives the next message as `publish` takes it. */
    private String get(String queue) throws Exception {
        long deadline = System.currentTimeMillis() + PATIENCE_MILLIS;
        GetResponse response;
        while ((response = channel.basicGet(queue, true)) == null) {
            if (System.currentTimeMillis() > deadline) {
                throw new IllegalStateException("no message came");
            }
            Thread.sleep(10);
        }
        BasicProperties properties = response.getProps();
        Map<String, Object> all = new TreeMap<>(properties.getHeaders() == null ? Map.of() : properties.getHeaders());
        all.put("app-id", properties.getAppId());
        all.put("content-encoding", properties.getContentEncoding());
        all.put("content-type", properties.getContentType());
        all.put("type", properties.getType());
        return HexFormat.of().formatHex(response.getBody()) + all.entrySet().stream()
                .filter(entry -> entry.getValue() != null)
                .map(entry -> "\t" + entry)
                .collect(Collectors.joining());
    }
}
