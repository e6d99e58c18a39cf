# flake8: noqa: F821
import sys

from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore

# @SETTINGS@

settings.configure(SECRET_KEY="test", CACHES=CACHES)
cookies = {}
for line in sys.stdin:
    verb, key, value = line.split()
    try:
        session = SessionStore(cookies.get(key))
        if verb == "get":
            print(session.get("value", "miss"))
            continue
        if verb == "set":
            session["value"] = value
            session.save()
            cookies[key] = session.session_key
        else:
            session.flush()
        print("ok")
    except Exception as error:
        print(f"failed: {error!r}")
