import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * An at-least-once Kafka Streams application that counts words until SIGTERM.
 *
 * <p>Arguments: broker, input topic, output topic, state directory.
 */
public class WordCount {
    public static void main(String[] args) {
        var topology = new StreamsBuilder();
        topology.<String, String>stream(args[1])
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[2]);

        var properties = new Properties();
        properties.put("application.id", "word-count");
        properties.put("bootstrap.servers", args[0]);
        properties.put("state.dir", args[3]);
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        properties.put("commit.interval.ms", 100);
        // Streams does not leave its group when it closes, so a successor waits out this timeout.
        properties.put("session.timeout.ms", 6000);
        properties.put("heartbeat.interval.ms", 500);

        var streams = new KafkaStreams(topology.build(), properties);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
