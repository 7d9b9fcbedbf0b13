import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Drives kafka-clients; client_programs_test.go describes the commands. The variable
 * CLIENT_PROPERTIES may hold further client properties, one a line.
 */
public class Client {
    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2]);
            case "consume" -> consume(args[1], args[2], args[3], Integer.parseInt(args[4]));
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    static Properties properties(String broker) throws IOException {
        var properties = new Properties();
        properties.put("bootstrap.servers", broker);
        properties.load(new StringReader(System.getenv().getOrDefault("CLIENT_PROPERTIES", "")));
        return properties;
    }

    static void produce(String broker, String topic) throws Exception {
        Map<String, List<ProducerRecord<String, String>>> byCodec = new LinkedHashMap<>();
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(line -> {
            var fields = line.split("\t");
            byCodec.computeIfAbsent(fields[0], codec -> new ArrayList<>())
                .add(new ProducerRecord<>(topic, fields[1], fields[2]));
        });
        for (var entry : byCodec.entrySet()) {
            var properties = properties(broker);
            if (!entry.getKey().equals("default")) {
                properties.put("compression.type", entry.getKey());
            }
            try (var producer = new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer())) {
                if (properties.containsKey("transactional.id")) {
                    producer.initTransactions();
                }
                List<Future<RecordMetadata>> sent = entry.getValue().stream().map(producer::send).toList();
                for (var acknowledgement : sent) {
                    acknowledgement.get();
                }
            }
        }
    }

    static void consume(String broker, String topic, String group, int count) throws IOException {
        var properties = properties(broker);
        properties.put("group.id", group);
        properties.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(r.partition() + "\t" + r.offset() + "\t" + r.key() + "\t" + r.value());
                    count--;
                }
            }
        }
    }
}
