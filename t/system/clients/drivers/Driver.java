import java.util.*;
import net.spy.memcached.*;

public class Driver {
    public static void main(String[] args) throws Exception {
        // @SETTINGS@

        for (var input = new Scanner(System.in); input.hasNext();) {
            String verb = input.next(), key = input.next(), value = input.next();
            try {
                System.out.println(switch (verb) {
                    case "get" -> Objects.requireNonNullElse(cache.get(key), "miss");
                    case "set" -> cache.set(key, 0, value).get() ? "ok" : "failed";
                    default -> cache.delete(key).get() ? "ok" : "failed";
                });
            } catch (Exception error) {
                System.out.println("failed: " + error);
            }
        }
    }
}
