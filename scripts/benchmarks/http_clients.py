"""A server in a process of its own, and clients for it that cost far less than it does."""

import asyncio
import json
import random
import re
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any


class Server:
    """`megaloom serve` on a free port of loopback. It is made when /health has answered."""

    def __init__(self, megaloom: Path, *flags: str | Path, most_seconds: float = 600) -> None:
        start = time.monotonic()
        self.process = subprocess.Popen([megaloom, "serve", *flags, "--port", "0"], stderr=subprocess.PIPE, text=True)
        self.log: list[str] = []
        self.port = 0
        self._has_spoken = threading.Event()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        if not self._has_spoken.wait(most_seconds) or not self.port:
            self.process.kill()
            sys.exit("the server did not start:\n" + "".join(self.log))
        self.url = f"http://127.0.0.1:{self.port}"
        self.get("/health")
        self.ready_seconds = time.monotonic() - start

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
        self._reader.join()

    def _read_log(self) -> None:
        for line in self.process.stderr or ():
            self.log.append(line)
            if address := re.search(r"serving .* at http://\S+:(\d+)/v1", line):
                self.port = int(address[1])
                self._has_spoken.set()
        self._has_spoken.set()

    def get(self, path: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, timeout=60) as response:
            return str(response.read().decode())

    def metrics(self) -> dict[str, float]:
        lines = (line.rpartition(" ") for line in self.get("/metrics").splitlines() if not line.startswith("#"))
        return {name.removeprefix("megaloom_"): float(value) for name, _, value in lines}

    def at_rest(self, most_seconds: float = 60) -> dict[str, float]:
        """What it holds once no sequence is left, or when that time has passed."""
        deadline = time.monotonic() + most_seconds
        while True:
            time.sleep(0.5)
            now = self.metrics()
            if now["running"] + now["waiting"] == 0 or time.monotonic() > deadline:
                break
        return {
            "sequences": now["running"] + now["waiting"],
            "pages": now["pages"] - now["free_pages"],
            "threads": len(list(Path(f"/proc/{self.process.pid}/task").iterdir())),
            "files": now["process_open_fds"],
            "megabytes": round(now["process_resident_memory_bytes"] / 1e6, 1),
        }


def post(path: str, body: dict[str, Any] | bytes, length: int | None = None) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\nContent-Length: {length or len(data)}"
    return head.encode() + b"\r\n\r\n" + data


@asynccontextmanager
async def sent(port: int, request: bytes) -> AsyncIterator[asyncio.StreamReader]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(request)
        yield reader
    finally:
        writer.close()


async def token_times(port: int, prompts: Sequence[list[int]], new_tokens: int) -> list[float]:
    """When each token of each stream came."""
    times: list[float] = []

    async def client(prompt: list[int]) -> None:
        body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True, "stream": True}
        async with sent(port, post("/v1/completions", body)) as reader:
            while line := await reader.readline():
                if line.startswith(b'data: {"id"'):
                    times.append(time.perf_counter())

    await asyncio.gather(*map(client, prompts))
    return times


async def storm(port: int, clients: int, seconds: float, vocabulary: int, context: int) -> Counter[str]:
    """Clients that ask, hang up and send nonsense. Counts what they did, and each answer that was not the right one."""
    deadline, tally = time.monotonic() + seconds, Counter[str]()

    def cases(dice: random.Random) -> dict[str, tuple[bytes, int | None]]:
        """With the status to wait for, or None to hang up."""
        prompt = [dice.randrange(vocabulary) for _ in range(dice.randint(1, min(200, context // 4)))]
        endless = {"prompt": prompt, "max_tokens": context // 2, "ignore_eos": True, "temperature": 1}
        chat = {"messages": [{"role": "user", "content": str(dice.random())}], "max_tokens": 4, "stop": "abc"}
        return {
            "completed": (post("/v1/completions", endless | {"max_tokens": 4, "logprobs": 2}), 200),
            "chatted": (post("/v1/chat/completions", chat | {"n": 2, "stream": True}), 200),
            "dropped a stream": (post("/v1/completions", endless | {"stream": True}), None),
            "dropped a request": (post("/v1/completions", endless | {"n": 2}), None),
            "sent half a body": (post("/v1/completions", b'{"prompt"', 1000), None),
            "sent nothing": (b"", None),
            "sent bad JSON": (post("/v1/completions", b"{"), 400),
            "sent a bad token": (post("/v1/completions", {"prompt": [1, 2**30]}), 400),
            "asked for too much": (post("/v1/completions", endless | {"max_tokens": context + 1}), 400),
            "announced too much": (post("/v1/completions", b"", 1 << 30), 413),
        }

    async def client(dice: random.Random) -> None:
        while time.monotonic() < deadline:
            name, (request, status) = dice.choice(list(cases(dice).items()))
            async with sent(port, request) as reader:
                if status is None:
                    await asyncio.sleep(dice.random() / 2)
                elif (answer := await asyncio.wait_for(reader.read(), 120))[9:12] != b"%d" % status or (
                    status == 200 and b'{"error"' in answer
                ):
                    name = "wrong"
            tally[name] += 1

    await asyncio.gather(*(client(random.Random(random.random())) for _ in range(clients)))
    return tally
