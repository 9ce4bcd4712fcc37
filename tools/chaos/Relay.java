import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A producer and a group of consumers that report all that the application would see.
 * The arguments are the topic, the number of consumers, and the clients' settings as key=value.
 * Each line of input is a record to send: "PARTITION BASE64". Each line of output is one of
 * "acknowledged PARTITION OFFSET BASE64", "consumed PARTITION OFFSET BASE64", "uncommitted WHY" and "failed WHY".
 */
public final class Relay {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final long COMMIT_INTERVAL_NANOS = Duration.ofMillis(200).toNanos();

    public static void main(String[] args) throws IOException {
        String topic = args[0];
        Properties settings = new Properties();
        for (String setting : List.of(args).subList(2, args.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        Thread.setDefaultUncaughtExceptionHandler((Thread thread, Throwable e) -> report("failed", thread.getName(), e));
        for (int i = 0; i < Integer.parseInt(args[1]); i++) {
            new Thread(() -> consume(topic, settings), "consumer").start();
        }
        produce(topic, settings);
    }

    private static void produce(String topic, Properties settings) throws IOException {
        KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] fields = line.split(" ");
            byte[] value = Base64.getDecoder().decode(fields[1]);
            producer.send(new ProducerRecord<>(topic, Integer.valueOf(fields[0]), null, value), (RecordMetadata at, Exception e) -> {
                if (e == null) {
                    report("acknowledged", at.partition(), at.offset(), value);
                } else {
                    report("failed", "send", e);
                }
            });
        }
    }

    private static void consume(String topic, Properties settings) {
        KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        for (long committed = System.nanoTime(); ; ) {
            ConsumerRecords<byte[], byte[]> records = consumer.poll(POLL);
            for (ConsumerRecord<byte[], byte[]> record : records) {
                report("consumed", record.partition(), record.offset(), record.value());
            }
            if (!records.isEmpty() && System.nanoTime() - committed > COMMIT_INTERVAL_NANOS) {
                try {
                    consumer.commitSync();
                } catch (CommitFailedException | RebalanceInProgressException | TimeoutException e) {
                    report("uncommitted", "commitSync", e);
                }
                committed = System.nanoTime();
            }
        }
    }

    private static void report(String event, int partition, long offset, byte[] value) {
        System.out.println(event + " " + partition + " " + offset + " " + Base64.getEncoder().encodeToString(value));
    }

    private static void report(String event, String where, Throwable e) {
        e.printStackTrace();
        System.out.println(event + " " + where + ": " + e.toString().replace('\n', ' '));
    }
}
