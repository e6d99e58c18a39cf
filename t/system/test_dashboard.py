"""Every query of the Grafana dashboard, against a Prometheus that scrapes a ring and a router."""
import json
import math
import re
from types import SimpleNamespace
from urllib.parse import urlencode

import yaml

from harness import SOURCE, serving, wait_settled, wait_until
from operating import fetch, serve_http

DASHBOARD = json.loads((SOURCE / "packaging/grafana.json").read_text())
PREFIX = 'a"b\\c:'
VARIABLES = {"$job": "ring", "$instance": ".*", "$__rate_interval": "1m"}


def ask(prometheus, path, **parameters):
    for name, value in VARIABLES.items():
        parameters = {key: text.replace(name, value) for key, text in parameters.items()}
    code, body = fetch(prometheus, f"/api/v1/{path}?{urlencode(parameters)}")
    assert code == 200, (parameters, body)
    return json.loads(body)["data"]


def draws(prometheus, target):
    """Its series, if it has some with a number, and the labels that its legend names."""
    series = [each for each in ask(prometheus, "query", query=target["expr"])["result"]
              if math.isfinite(float(each["value"][1]))]
    labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
    assert all(labels <= each["metric"].keys() for each in series), target
    return series


def test_every_query_has_an_answer(cluster):
    policy = ("--policy", f"{PREFIX},durability=one")
    first = serve_http(cluster, cluster.new_member(*policy)).start()
    second = serve_http(cluster, cluster.new_member(*policy, seeds=[first])).start()
    wait_settled([first, second])
    router = serve_http(cluster, cluster.new_node(
        "--router", "--secret-file", cluster.secret_file, "--join", first.peer_address, *policy))
    router.start().wait_stats(ready=1)
    instances = sorted("%s:%d" % node.http for node in (first, second, router))
    job = {"job_name": "ring", "scrape_interval": "1s", "static_configs": [{"targets": instances}]}
    config = cluster.write("prometheus.yml", yaml.safe_dump({"scrape_configs": [job]}))
    prometheus = SimpleNamespace(http=("127.0.0.1", cluster.free_port()))

    with serving(prometheus.http, "prometheus", f"--config.file={config}", "--log.level=warn",
                 f"--storage.tsdb.path={cluster.directory / 'tsdb'}",
                 "--web.listen-address=%s:%d" % prometheus.http), router.connect() as client:
        def with_traffic(target):
            client.set(PREFIX + "present", 1)
            client.get_many([PREFIX + "present", PREFIX + "absent"])
            return draws(prometheus, target)

        wait_until(lambda: fetch(prometheus, "/-/ready")[0] == 200, "Prometheus to start")
        drawn = {panel["title"]: wait_until(lambda: with_traffic(target), target["expr"])
                 for panel in DASHBOARD["panels"] for target in panel.get("targets", [])}
        assert [each["metric"] for each in drawn["Requests by prefix"]] == [{"prefix": PREFIX}]
        assert 0.4 < float(drawn["Hit rate by prefix"][0]["value"][1]) < 0.6

        def values_of(variable):
            [(selector, label)] = re.findall(r"label_values\((.*), (\w+)\)", variable["query"])
            return ask(prometheus, f"label/{label}/values", **{"match[]": selector})
        variables = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
        wait_until(lambda: list(map(values_of, variables)) == [["ring"], instances])
