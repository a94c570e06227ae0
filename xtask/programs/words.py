"""words ROUNDS: times everyday work of the interpreter."""

import json
import sys
import time

start = time.perf_counter()
for number in range(int(sys.argv[1])):
    record = json.loads(json.dumps({"name": f"item {number}", "sizes": [number, number / 3]}))
    words = sorted(set(record["name"].upper().split()), key=len)
    counts = {word: sum(record["sizes"]) for word in words}
print("Loop time of", time.perf_counter() - start)
