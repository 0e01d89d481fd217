"""Lets a test drive the Python SDK. agent_test.go describes the calls."""

import asyncio
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode
from urllib.request import ProxyHandler, build_opener

import rocketmq as sdk
from rocketmq.grpc_protocol import FilterType

clients, batches = {}, {}
opener = build_opener(ProxyHandler({}))


def describe(m):
    return urlencode({
        "id": m.message_id, "topic": m.topic, "body": m.body, "tag": m.tag or "", "keys": " ".join(m.keys),
        "note": m.properties.get("note", ""), "group": m.message_group or "", "attempt": m.delivery_attempt,
    })


class Callback(sdk.MessageListener, sdk.TransactionChecker):
    def __init__(self, form):
        self.url = form.get("callback")

    def ask(self, message):
        if not self.url:
            return True
        with opener.open(self.url, describe(message).encode()) as answer:
            return answer.read() == b"true"

    def consume(self, message):
        return sdk.ConsumeResult.SUCCESS if self.ask(message) else sdk.ConsumeResult.FAILURE

    def check(self, message):
        return sdk.TransactionResolution.COMMIT if self.ask(message) else sdk.TransactionResolution.ROLLBACK


def new_client(path, form):
    config = sdk.ClientConfiguration(form["endpoint"], sdk.Credentials(form.get("key", ""), form.get("secret", "")))
    if path == "/producer":
        return sdk.Producer(config, tuple(form["topic"].split(",")), checker=Callback(form))
    kind = FilterType.SQL if form["type"] == "SQL92" else FilterType.TAG
    subscription = {form["topic"]: sdk.FilterExpression(form["filter"], kind)}
    if path == "/simple":
        return sdk.SimpleConsumer(config, form["group"], subscription)
    return sdk.PushConsumer(config, form["group"], Callback(form), subscription)


def send(producer, form):
    m = sdk.Message()
    m.topic, m.body, m.tag, m.keys = form["topic"], form["body"].encode(), form["tag"], form["keys"]
    m.add_property("note", form["note"])
    if "group" in form:
        m.message_group = form["group"]
    if "due" in form:
        m.delivery_timestamp = int(form["due"])
    transaction = producer.begin_transaction() if "end" in form else None
    receipt = producer.send(m, transaction)
    if form.get("end") == "commit":
        transaction.commit()
    elif form.get("end") == "rollback":
        transaction.rollback()
    return f"{receipt.message_id} {receipt.recall_handle}" if "recallable" in form else receipt.message_id


def call(path, form):
    name = form["client"]
    if path in ("/producer", "/simple", "/push"):
        clients[name] = new_client(path, form)
        # The SDK needs one if this thread stalls for longer than Gantry holds a route back, as on a busy machine.
        asyncio.set_event_loop(asyncio.new_event_loop())
        clients[name].startup()
        return ""
    client, seconds = clients[name], int(form.get("invisible", 0)) // 1000
    if path == "/send":
        return send(client, form)
    if path == "/receive":
        batches[name] = client.receive(16, seconds) or []
        return "\n".join(map(describe, batches[name]))
    while path == "/drain":
        for message in client.receive(32, seconds) or []:
            client.ack(message)
    {
        "/flood": lambda: [send(client, form) for _ in range(int(form["times"]))],
        "/recall": lambda: client.recall_message(form["topic"], form["handle"]),
        "/ack": lambda: client.ack(batches[name][int(form["index"])]),
        "/change": lambda: client.change_invisible_duration(batches[name][int(form["index"])], seconds),
        "/stop": lambda: client.shutdown(),
    }[path]()
    return ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        try:
            status, answer = 200, call(self.path, form)
        except Exception:
            status, answer = 500, traceback.format_exc()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
