"""Temporal's development server and real worker processes, on loopback."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

POINTSMAN = (sys.executable, "-m", "pointsman")


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


async def until(condition):
    await asyncio.to_thread(wait_until, condition, 20)


@contextmanager
def process(command, **arguments):
    with subprocess.Popen(command, **arguments) as running:
        try:
            yield running
        finally:
            running.kill()


@contextmanager
def dev_server():
    """Gives the process, with its `address`."""
    port, http, metrics = free_ports(3)
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--log-level", "never"]
    command += ["--port", str(port), "--http-port", str(http), "--metrics-port", str(metrics)]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with process(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        # It prints its addresses once it is ready.
        assert any(str(port) in line for line in server.stdout), "Temporal did not start"
        server.address = f"127.0.0.1:{port}"
        yield server


def worker_process(config, address, *arguments, **variables):
    command = [*POINTSMAN, "worker", "--config", str(config), "--temporal", address, *arguments]
    return process(command, cwd=config.parent, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def wait_until_serving(*workers):
    for worker in workers:
        assert any("Serving" in line for line in worker.stderr), "the worker did not start"


async def histories(client, run_id):
    """Each history of the run's workflows: its own executions, its tasks' and its parcels'."""
    async for found in client.list_workflows(f'WorkflowId STARTS_WITH "pointsman/{run_id}"'):
        yield await client.get_workflow_handle(found.id, run_id=found.run_id).fetch_history()


def payloads(message):
    """Every payload in a history event, as JSON. It fails for one that is anything else."""
    if message.DESCRIPTOR.name == "Payload":
        assert message.metadata["encoding"] in (b"json/plain", b"binary/null")
        json.loads(message.data or "null")
        yield message.data
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for each in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from payloads(each)
