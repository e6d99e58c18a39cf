// Usage: java -cp spymemcached.jar Spy.java WRITER READER. Exits non-zero on a wrong answer.
import java.util.*;
import net.spy.memcached.*;

public class Spy {
    static void check(Object got, Object wanted) {
        if (!Objects.equals(got, wanted))
            throw new AssertionError("got " + got + ", not " + wanted);
    }

    static MemcachedClient connect(String address, ConnectionFactoryBuilder.Protocol protocol)
            throws Exception {
        var factory = new ConnectionFactoryBuilder().setProtocol(protocol).setDaemon(true);
        return new MemcachedClient(factory.setOpTimeout(60000).build(),
                                   AddrUtil.getAddresses(address));
    }

    public static void main(String[] args) throws Exception {
        for (var protocol : ConnectionFactoryBuilder.Protocol.values()) {
            MemcachedClient writer = connect(args[0], protocol), reader = connect(args[1], protocol);
            String key = "spy" + protocol;
            var list = new ArrayList<>(List.of(1, 2, 3));
            check(writer.set(key, 0, list).get(), true);
            check(reader.getBulk(key, "absent"), Map.of(key, list));
            check(reader.add(key, 0, "late").get(), false);
            long token = reader.gets(key).getCas();
            check(writer.cas(key, token, "new"), CASResponse.OK);
            check(reader.cas(key, token, "stale"), CASResponse.EXISTS);
            check(writer.touch(key, 900).get(), true);
            check(writer.incr(key + "n", 5, 10), 10L);
            check(reader.incr(key + "n", 5, 10), 15L);
            check(writer.delete(key).get(), true);
            check(reader.get(key), null);
            check(List.copyOf(reader.getVersions().values()), List.of("1.6.45"));
        }
        System.out.println("done");
    }
}
