// Arguments: requests a second, KiB for each, cache entries, distinct keys, and KiB leaked a second.
const [rate, size, entries, keys, leak] = process.argv.slice(2).map(Number);
const cache = new Map();
const leaked = [];
const below = (limit) => Math.floor(Math.random() * limit);
const block = (kib) => new Array(kib * 128).fill(0.5);

setInterval(() => {
  for (let left = below(2 * rate + 1); left > 0; left--) {
    cache.set(below(keys), block(size));
    if (cache.size > entries) cache.delete(cache.keys().next().value);
  }
  if (leak) leaked.push(block(leak));
}, 1000);
