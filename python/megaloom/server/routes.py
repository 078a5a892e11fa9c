"""The server's paths, as an ASGI application."""

import asyncio
import math
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from megaloom.errors import Error, InputError
from megaloom.llm import LLM, Prompt, is_one_prompt
from megaloom.options import validated
from megaloom.output import Output
from megaloom.server import bodies
from megaloom.server.answers import Answer, Chat, Completion, Json
from megaloom.server.exchange import Exchange, json_response
from megaloom.server.guards import read_object, require_access
from megaloom.server.jobs import Jobs
from megaloom.server.metrics import Metrics

Result = TypeVar("Result")
Handler = Callable[[Exchange], Awaitable[None]]

_USUAL_COMPLETION_TOKENS = 16  # OpenAI's


class Service:
    def __init__(self, llm: LLM, name: str, api_key: str | None, max_body: int, max_queue: int) -> None:
        self.name = name
        self._llm, self._api_key, self._max_body = llm, api_key, max_body
        self._metrics = Metrics(llm.engine)
        self.jobs = Jobs(self._metrics, max_queue)
        self._workers = ThreadPoolExecutor(2, "megaloom-text")
        self._card = {
            "id": name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "megaloom",
            "max_model_len": llm.engine.context,
        }
        self._routes: dict[str, tuple[str, Handler]] = {
            "/v1/completions": ("POST", self._complete),
            "/v1/chat/completions": ("POST", self._chat),
            "/v1/models": ("GET", lambda one: one.respond(json_response({"object": "list", "data": [self._card]}))),
            f"/v1/models/{name}": ("GET", lambda one: one.respond(json_response(self._card))),
            "/tokenize": ("POST", self._tokenize),
            "/detokenize": ("POST", self._detokenize),
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._show_metrics),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(Request(scope, receive), send, self._metrics)
        try:
            await self._handler_of(exchange.request)(exchange)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, Error | HTTPException):  # without its message, which may quote a prompt
                print(f"megaloom: error: {type(error).__name__} at", file=sys.stderr)
                traceback.print_tb(error.__traceback__)
            elif isinstance(error, Error) and not isinstance(error, InputError):
                print(f"megaloom: a request failed: {error}", file=sys.stderr)
            await exchange.refuse(error)

    def _handler_of(self, request: Request) -> Handler:
        path = request.scope["path"]
        if path != "/health":
            require_access(request.headers, self._api_key)
        if path not in self._routes:
            raise HTTPException(404, f"there is no such path; this server has {', '.join(self._routes)}")
        method, handler = self._routes[path]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise HTTPException(405, f"this path takes {method}", {"Allow": method})
        return handler

    async def _aside(self, work: Callable[[], Result]) -> Result:
        """For work that grows with a prompt, which would stall every stream."""
        return await asyncio.get_running_loop().run_in_executor(self._workers, work)

    async def _read(self, exchange: Exchange) -> Json:
        given = await read_object(exchange.request, self._max_body)
        if given.get("model") not in (None, "", self.name):
            raise HTTPException(404, f"there is no such model; this server has {self.name}")
        return given

    async def _complete(self, exchange: Exchange) -> None:
        given = await self._read(exchange)
        body, options = validated(bodies.COMPLETION, given), bodies.options_of(given)
        prompts = cast(list[Prompt], [body["prompt"]] if is_one_prompt(body["prompt"]) else body["prompt"])
        options.setdefault("max_tokens", _USUAL_COMPLETION_TOKENS)
        options["prompt_logprobs"] = body.get("echo", False) and "logprobs" in options
        llm = self._llm

        def echo_of(prompt: Prompt, skips: bool) -> str:
            return prompt if isinstance(prompt, str) else llm.tokenizer.decode(prompt, skips) if llm.tokenizer else ""

        def tokens_of(prompt: Prompt) -> Prompt:
            is_bare = isinstance(prompt, str) and not body.get("add_special_tokens", True)
            return llm.require_tokenizer().encode(str(prompt), add_special_tokens=False) if is_bare else prompt

        def prepare() -> Answer:
            firsts = [llm.prepare(tokens_of(prompt), options) for prompt in prompts]
            requests = [request for first in firsts for request in first.draws(body.get("n", 1))]
            skips = firsts[0].options.get("skip_special_tokens", True)
            texts = [echo_of(prompt, skips) for prompt in prompts if body.get("echo")]
            return Completion(self.name, body, requests, llm.tokenizer, texts)

        await self._answer(exchange, len(prompts) * body.get("n", 1), prepare)

    async def _chat(self, exchange: Exchange) -> None:
        given = await self._read(exchange)
        body, options = validated(bodies.CHAT, given), bodies.options_of(given, self._llm.takes_reasoning_effort)
        messages, tools, variables = bodies.conversation_of(body, given)
        if body.get("echo") or body.get("add_special_tokens"):
            raise InputError("echo and add_special_tokens are not supported in a chat")
        if body.get("top_logprobs") and not body.get("logprobs"):
            raise InputError("top_logprobs needs logprobs to be true")
        options["logprobs"] = body.get("top_logprobs", 0) if body.get("logprobs") else None
        most_calls = math.inf if body.get("parallel_tool_calls", True) else 1

        def prepare() -> Answer:
            first = self._llm.prepare_chat(messages, options, tools, variables, most_calls)
            return Chat(self.name, body, first.draws(body.get("n", 1)), self._llm.require_tokenizer())

        await self._answer(exchange, body.get("n", 1), prepare)

    async def _answer(self, exchange: Exchange, sequences: int, prepare: Callable[[], Answer]) -> None:
        arrival = time.monotonic()
        with self.jobs.places(sequences):
            answer = await self._aside(prepare)
            with self.jobs.running(answer.requests, arrival) as job, exchange.watching_for_disconnect(job):
                if answer.is_streamed:
                    await exchange.begin_stream()
                    while job.unfinished:
                        await exchange.stream([answer.chunk(*part) for part in await job.next_parts()])
                    return await exchange.stream(answer.last_chunks(), is_last=True)
                parts: list[list[Output]] = [[] for _ in answer.requests]
                while job.unfinished:
                    for index, part in await job.next_parts():
                        parts[index].append(part)
            response = await self._aside(lambda: json_response(answer.whole(list(map(Output.joined, parts)))))
            await exchange.respond(response)

    async def _tokenize(self, exchange: Exchange) -> None:
        given = await self._read(exchange)
        body, tokenizer = validated(bodies.TOKENIZE, given), self._llm.require_tokenizer()
        if ("prompt" in body) == ("messages" in body):
            raise InputError("give either prompt or messages")

        def tokenize() -> Json:
            adds_special = body.get("add_special_tokens", "prompt" in body)
            if "prompt" in body:
                tokens = tokenizer.encode(body["prompt"], adds_special)
            else:
                tokens = self._llm.encode_chat(*bodies.conversation_of(body, given), adds_special)
            return {"count": len(tokens), "max_model_len": self._llm.engine.context, "tokens": tokens}

        await self._respond_with(exchange, tokenize)

    async def _detokenize(self, exchange: Exchange) -> None:
        tokens = validated(bodies.DETOKENIZE, await self._read(exchange))["tokens"]
        tokenizer = self._llm.require_tokenizer()
        await self._respond_with(exchange, lambda: {"prompt": tokenizer.decode(tokens, skip_special_tokens=False)})

    async def _respond_with(self, exchange: Exchange, work: Callable[[], dict[str, Any]]) -> None:
        with self.jobs.places(1):
            await exchange.respond(json_response(await self._aside(work)))

    async def _health(self, exchange: Exchange) -> None:
        if (failure := self._llm.engine.failure) is not None:
            raise HTTPException(503, failure)
        await exchange.respond(json_response({"status": "ok"}))

    async def _show_metrics(self, exchange: Exchange) -> None:
        await exchange.respond(Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST))
