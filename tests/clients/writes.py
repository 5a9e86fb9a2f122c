"""One write with each client library, as a tool would make it. Every endpoint is on loopback, and every key a dummy.

`to.name` marks the write as good or bad. `to.retries` leaves the library its own retries.
"""

import json
from contextlib import closing
from dataclasses import dataclass

from tests.clients import servers
from tests.support.postgres import PASSWORD, USER

HOST = "127.0.0.1"
WRITES = {}


@dataclass
class Target:
    port: int
    timeout: float = 30
    is_good: bool = True
    retries: bool = False

    @property
    def name(self):
        return "good-write" if self.is_good else "bad-write"

    @property
    def base(self):
        return f"http://{HOST}:{self.port}"

    @property
    def url(self):
        return f"{self.base}/{self.name}"

    @property
    def insert(self):
        return f"INSERT INTO payments VALUES ({5 if self.is_good else -5})"

    @property
    def dsn(self):
        return f"postgresql://{USER}:{PASSWORD}@{HOST}:{self.port}/postgres"


def writes_to(server, *, spared=()):
    """A client is spared "hang" if it has no timeout for that wait, so that only the guard's deadline would end it."""

    def register(fn):
        fn.server, fn.spared = server, spared
        WRITES[f"{fn.__name__.removeprefix('with_')}-at-{server.__name__}"] = fn
        return fn

    return register


def commit(connection, to):
    with closing(connection):
        connection.cursor().execute(to.insert)
        connection.commit()


# HTTP


@writes_to(servers.Http)
def with_urllib(to):
    import urllib.request

    with urllib.request.urlopen(to.url, b"{}", to.timeout) as reply:
        return json.load(reply)


@writes_to(servers.Http)
def with_urllib3(to):
    import urllib3

    retries = urllib3.Retry(2 * to.retries, status_forcelist=range(400, 600), allowed_methods=None)
    return urllib3.PoolManager().request("POST", to.url, timeout=to.timeout, retries=retries).json()


@writes_to(servers.Http)
def with_requests(to):
    import requests

    answer = requests.post(to.url, timeout=to.timeout).json()  # With no look at the status.
    if not answer["ok"]:
        raise RuntimeError(answer["error"])


@writes_to(servers.Http)
def with_httpx(to):
    import httpx

    return httpx.post(to.url, timeout=to.timeout, verify=False).raise_for_status().json()


@writes_to(servers.Http)
async def with_aiohttp(to):
    import aiohttp

    limits = aiohttp.ClientTimeout(total=to.timeout)
    async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session, session.post(to.url) as reply:
        return await reply.json()


@writes_to(servers.Http, spared=["close"])  # It then posts again by itself, and succeeds.
def with_httplib2(to):
    import httplib2

    reply, content = httplib2.Http(timeout=to.timeout, proxy_info=None).request(to.url, "POST", b"{}")
    if reply.status != 200:
        raise RuntimeError("The payment did not go through.")
    return json.loads(content)


@writes_to(servers.Http)
async def with_tornado(to):
    from tornado.httpclient import AsyncHTTPClient

    return json.loads((await AsyncHTTPClient().fetch(to.url, method="POST", body="", request_timeout=to.timeout)).body)


@writes_to(servers.Http)
def with_pycurl(to):
    import pycurl

    with closing(pycurl.Curl()) as curl:
        curl.setopt(pycurl.URL, to.url)
        curl.setopt(pycurl.POSTFIELDS, "{}")
        curl.setopt(pycurl.FAILONERROR, True)
        curl.setopt(pycurl.TIMEOUT_MS, int(to.timeout * 1000))
        return curl.perform_rs()


# SDKs


@writes_to(servers.Http)
def with_boto3(to):
    import boto3
    from botocore.config import Config

    config = Config(read_timeout=to.timeout, retries={"total_max_attempts": 1 + to.retries})
    boto3.client("dynamodb", endpoint_url=to.base, config=config).put_item(TableName=to.name, Item={"id": {"S": "1"}})


@writes_to(servers.Http)
def with_stripe(to):
    import stripe

    stripe.enable_telemetry = False
    options = {"base_addresses": {"api": to.base}, "http_client": stripe.RequestsClient(timeout=to.timeout)}
    stripe.StripeClient("sk_test_dummy", max_network_retries=int(to.retries), **options).v1.refunds.create(
        {"charge": to.name}
    )


@writes_to(servers.Http)
def with_openai(to):
    import openai

    client = openai.OpenAI(base_url=to.url, api_key="dummy", timeout=to.timeout, max_retries=int(to.retries))
    client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="1")


@writes_to(servers.Http)
async def with_anthropic(to):
    import anthropic

    options = {"base_url": to.url, "api_key": "dummy", "timeout": to.timeout, "max_retries": int(to.retries)}
    async with anthropic.AsyncAnthropic(**options) as client:
        await client.messages.batches.create(requests=[])


@writes_to(servers.Http)
def with_slack(to):
    from slack_sdk import WebClient

    client = WebClient("dummy", f"{to.url}/", to.timeout, retry_handlers=None if to.retries else [])
    client.chat_postMessage(channel="general", text="paid")


@writes_to(servers.Http)
def with_twilio(to):
    from twilio.http.http_client import TwilioHttpClient
    from twilio.rest import Client

    client = Client("ACdummy", "dummy", http_client=TwilioHttpClient(timeout=to.timeout))
    client.api.base_url = to.url
    client.messages.create(to="+15550100", from_="+15550101", body="paid")


@writes_to(servers.Http)
def with_azure_blob(to):
    from azure.storage.blob import BlobClient

    options = {"retry_total": int(to.retries), "initial_backoff": 0, "increment_base": 0, "random_jitter_range": 0}
    client = BlobClient(f"{to.base}/account", "container", to.name, read_timeout=to.timeout, **options)
    client.append_block(b"paid")


@writes_to(servers.Http)
def with_google_storage(to):
    from google.api_core.retry import Retry
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    client = storage.Client("dummy", AnonymousCredentials(), client_options={"api_endpoint": to.base})
    retry = Retry(storage.retry._should_retry, initial=0.05, timeout=1) if to.retries else None
    client.create_bucket(to.name, timeout=to.timeout, retry=retry)


@writes_to(servers.Http)
def with_elasticsearch(to):
    from elasticsearch import Elasticsearch

    client = Elasticsearch(to.base, request_timeout=to.timeout, max_retries=int(to.retries))
    client.index(index=to.name, document={"paid": 5})


# SQL


@writes_to(servers.Postgres, spared=["hang"])
def with_psycopg(to):
    import psycopg

    commit(psycopg.connect(to.dsn), to)


@writes_to(servers.Postgres, spared=["hang"])
def with_psycopg2(to):
    import psycopg2

    commit(psycopg2.connect(to.dsn), to)


@writes_to(servers.Postgres, spared=["hang"])
def with_sqlalchemy(to):
    import sqlalchemy

    with sqlalchemy.create_engine(to.dsn.replace("://", "+psycopg2://")).begin() as connection:
        connection.execute(sqlalchemy.text(to.insert))


@writes_to(servers.Postgres)
async def with_asyncpg(to):
    import asyncpg

    connection = await asyncpg.connect(to.dsn, command_timeout=to.timeout, ssl=False)
    try:
        async with connection.transaction():
            await connection.execute(to.insert)
    finally:
        connection.terminate()


@writes_to(servers.Postgres)
def with_pg8000(to):
    import pg8000.dbapi

    commit(pg8000.dbapi.connect(USER, HOST, "postgres", to.port, PASSWORD, timeout=to.timeout, ssl_context=False), to)


@writes_to(servers.MariaDb)
def with_pymysql(to):
    import pymysql

    commit(pymysql.connect(host=HOST, port=to.port, user="test", database="bank", read_timeout=to.timeout), to)


@writes_to(servers.MariaDb)
def with_mysql_connector(to):
    import mysql.connector

    options = {"user": "test", "database": "bank", "collation": "utf8mb4_general_ci"}
    commit(mysql.connector.connect(host=HOST, port=to.port, read_timeout=max(int(to.timeout), 1), **options), to)


# Stores and queues


@writes_to(servers.Redis)
def with_redis(to):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    with redis.Redis(HOST, to.port, socket_timeout=to.timeout, retry=Retry(NoBackoff(), 2 * to.retries)) as client:
        client.incr(to.name)


@writes_to(servers.Memcached)
def with_pymemcache(to):
    from pymemcache.client.base import Client

    with closing(Client((HOST, to.port), timeout=to.timeout)) as client:
        client.incr(to.name, 1)


@writes_to(servers.MongoDb)
def with_pymongo(to):
    import pymongo

    limits = {"socketTimeoutMS": to.timeout * 1000, "serverSelectionTimeoutMS": to.timeout * 1000}
    with pymongo.MongoClient(HOST, to.port, directConnection=True, serverMonitoringMode="poll", **limits) as client:
        client.bank.payments.insert_one({} if to.is_good else {"_id": to.name})


@writes_to(servers.Nats)
async def with_nats(to):
    import nats

    async def ignore(error):
        pass

    options = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "error_cb": ignore}
    connection = await nats.connect(f"nats://{HOST}:{to.port}", **options)
    try:
        await connection.jetstream().publish(to.name, b"paid", timeout=to.timeout)
    finally:
        await connection.close()


# gRPC, remote shells and mail


@writes_to(servers.Grpc)
def with_grpc(to):
    import grpc

    with grpc.insecure_channel(f"{HOST}:{to.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/Bank/Pay")(to.name.encode(), timeout=to.timeout)


@writes_to(servers.Ssh, spared=["hang"])
def with_paramiko(to):
    import paramiko

    with paramiko.SSHClient() as client:
        client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        client.connect(HOST, to.port, "test", "dummy", allow_agent=False, look_for_keys=False)
        _, output, _ = client.exec_command(to.name, timeout=to.timeout)
        output.read()
        if (status := output.channel.recv_exit_status()) > 0:
            raise RuntimeError(f"The command failed with {status}.")
        if status < 0:  # Paramiko may raise nothing for a connection that broke, so the tool has to.
            raise ConnectionError("The command gave no exit status.")


@writes_to(servers.Ssh, spared=["hang"])
async def with_asyncssh(to):
    import asyncssh

    options = {"username": "test", "password": "dummy", "known_hosts": None, "client_keys": None, "agent_path": None}
    async with asyncssh.connect(HOST, to.port, config=None, **options) as connection:
        if (await connection.run(to.name, check=True, timeout=to.timeout)).returncode is None:  # As with Paramiko.
            raise ConnectionError("The command gave no exit status.")


@writes_to(servers.Smtp)
def with_smtplib(to):
    import smtplib

    with smtplib.SMTP(HOST, to.port, "localhost", to.timeout) as client:
        client.sendmail("me@localhost", f"{to.name}@localhost", "paid")


@writes_to(servers.Smtp)
async def with_aiosmtplib(to):
    import aiosmtplib

    options = {"hostname": HOST, "port": to.port, "local_hostname": "localhost", "timeout": to.timeout}
    await aiosmtplib.send("paid", sender="me@localhost", recipients=[f"{to.name}@localhost"], **options)
