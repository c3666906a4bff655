import java.util.*;

/** Arguments: requests a second, KiB for each, cache entries, distinct keys, and KiB leaked a second. */
public class Service {
    public static void main(String[] args) throws Exception {
        int[] n = Arrays.stream(args).mapToInt(Integer::parseInt).toArray();
        Map<Integer, byte[]> cache = new LinkedHashMap<>() {
            protected boolean removeEldestEntry(Map.Entry<Integer, byte[]> eldest) {
                return size() > n[2];
            }
        };
        List<byte[]> leaked = new ArrayList<>();
        Random random = new Random();
        while (true) {
            for (int left = random.nextInt(2 * n[0] + 1); left > 0; left--) {
                cache.put(random.nextInt(n[3]), new byte[n[1] * 1024]);
            }
            leaked.add(new byte[n[4] * 1024]);
            Thread.sleep(1000);
        }
    }
}
