import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/** Prints the topic, the key and the value of each of Debezium's messages, with tabs between. Arguments: NAME=VALUE... */
public class DebeziumPrint {
    public static void main(String[] arguments) {
        PrintStream out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        Properties settings = new Properties();
        settings.setProperty("name", "test");
        settings.setProperty("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.setProperty("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            settings.setProperty(pair[0], pair[1]);
        }
        DebeziumEngine.create(Json.class).using(settings).notifying((events, committer) -> {
            for (ChangeEvent<String, String> event : events) {
                out.println(event.destination() + "\t" + event.key() + "\t" + event.value());
            }
        }).build().run();
    }
}
