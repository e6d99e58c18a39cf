"""A site with sessions and counters in memcached. Usage: django_site.py PORT LOCATION..."""
import sys
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path


def log_in(request, user):
    request.session.update({"user": user, "pages": 0})
    cache.add("visits", 0, None)
    cache.set(f"visits:{user}", 0, 3600)
    return JsonResponse({})


def log_out(request):
    request.session.flush()
    return JsonResponse({})


def visit(request):
    if "user" not in request.session:
        return JsonResponse({"user": None})
    request.session["pages"] += 1
    user = request.session["user"]
    return JsonResponse({"user": user, "pages": request.session["pages"],
                         "own": cache.incr(f"visits:{user}"), "all": cache.incr("visits")})


class Server(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


urlpatterns = [path("in/<int:user>", log_in), path("out", log_out), path("", visit)]
settings.configure(
    SECRET_KEY="test", ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"],
    DEBUG_PROPAGATE_EXCEPTIONS=True, USE_I18N=False,
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    CACHES={"default": {"BACKEND": "django.core.cache.backends.memcached.PyMemcacheCache",
                        "LOCATION": sys.argv[2:]}})
make_server("127.0.0.1", int(sys.argv[1]), get_wsgi_application(), Server,
            QuietHandler).serve_forever()
