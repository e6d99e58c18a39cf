# flake8: noqa: F821
import sys

# @SETTINGS@

for line in sys.stdin:
    verb, key, value = line.split()
    try:
        if verb == "get":
            found = cache.get(key)
            print(found.decode() if isinstance(found, bytes) else found or "miss")
        elif verb == "set":
            print("ok" if cache.set(key, value) else "failed")
        else:
            print("ok" if cache.delete(key) else "failed")
    except Exception as error:
        print(f"failed: {error!r}")
