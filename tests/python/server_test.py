"""`megaloom serve` on the emulator, through OpenAI's own client."""

import asyncio
import json
import socket
import subprocess
import time

import httpx
import openai
import pytest
from benchmarks.http_clients import post, storm
from prometheus_client.parser import text_string_to_metric_families

from conftest import PROGRAM
from scripted_model import CONTEXT, GREETING, VOCABULARY

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's opinion of /v1/completions

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("weather", "time")]
ENDLESS = {"model": "scripted", "prompt": "<drone>", "max_tokens": CONTEXT - 1}


def client_of(server, key="none"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0, timeout=300)


@pytest.fixture
def client(server):
    return client_of(server)


def cued(cue):
    return {"model": "scripted", "messages": HELLO, "extra_body": {"chat_template_kwargs": {"cue": cue}}}


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("settings", "text", "reason"),
    [
        ({}, GREETING, "stop"),
        ({"stop": "STOP"}, "Grüße 🌍 世 ", "stop"),
        ({"stop": ["bye", "ße 🌍"]}, "Grü", "stop"),
        ({"stop": ["STOP now", "bye!"]}, GREETING, "stop"),
        ({"stop": "TO", "extra_body": {"include_stop_str_in_output": True}}, "Grüße 🌍 世 STO", "stop"),
        ({"stop": "STOP", "max_tokens": 6}, "Grüße 🌍 世 ST", "length"),
        ({"max_tokens": 4}, "Grüße \N{REPLACEMENT CHARACTER}", "length"),
    ],
)
def test_streamed_text_equals_whole_text(client, settings, text, reason):
    asked = {"model": "scripted", "prompt": "<greet>", **settings}
    [whole] = client.completions.create(**asked).choices
    chunks = [chunk.choices[0] for chunk in client.completions.create(**asked, stream=True)]
    assert (whole.text, whole.finish_reason) == (text, reason)
    assert ("".join(chunk.text for chunk in chunks), chunks[-1].finish_reason) == (text, reason)

    asked = {"model": "scripted", "messages": HELLO, **settings}
    [whole] = client.chat.completions.create(**asked).choices
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**asked, stream=True)]
    assert (whole.message.content, whole.finish_reason) == (text, reason)
    assert "".join(chunk.delta.content or "" for chunk in chunks) == text
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [reason]


def test_a_stream_has_the_form_that_benchmarks_read(server):
    asked = {"messages": HELLO, "max_completion_tokens": 12, "ignore_eos": True, "stop": None, "novelty": [1]}
    asked |= {"stream": True, "stream_options": {"include_usage": True}, "repetition_penalty": 1.0}
    response = httpx.post(server.url + "/v1/chat/completions", json=asked, timeout=300)
    *events, done = (event.removeprefix("data: ") for event in response.text.removesuffix("\n\n").split("\n\n"))
    *chunks, last = map(json.loads, events)
    assert (response.headers["content-type"].split(";")[0], done) == ("text/event-stream", "[DONE]")
    assert {(chunk["object"], chunk["usage"]) for chunk in chunks} == {("chat.completion.chunk", None)}
    assert (last["choices"], last["usage"]["completion_tokens"], len(chunks)) == ([], 12, 12)


def test_seeds_repeat_and_choices_differ(client):
    def texts(prompt, **settings):
        answer = client.completions.create(model="scripted", prompt=prompt, temperature=1, max_tokens=6, **settings)
        assert [choice.index for choice in answer.choices] == list(range(len(answer.choices)))
        return [choice.text for choice in answer.choices], answer.usage.prompt_tokens

    both, prompt_tokens = texts([[1, 1], [2]], seed=7, n=2)
    assert (len(set(both)), prompt_tokens) == (4, 3)
    assert texts([2], seed=7)[0] + texts([2], seed=8)[0] == both[2:]
    assert texts([1])[0] != texts([1])[0]


def test_settings_reach_the_sampler(client, llm):
    def first(**settings):
        return client.completions.create(model="scripted", prompt="<drone>", max_tokens=1, **settings).choices[0].text

    assert first(logit_bias={"65": 100}) == "A"
    assert first(temperature=1000, extra_body={"top_k": 1}) == first(temperature=1000, top_p=1e-60) == " la"
    assert first(extra_body={"stop_token_ids": [llm.tokenizer.id_of("Ġla")]}) == ""


def test_echo_scores_every_position(client, llm):
    asked = {"model": "scripted", "prompt": "é<greet>", "echo": True, "logprobs": 2, "max_tokens": 2}
    [choice] = client.completions.create(**asked).choices
    expected = llm.generate("é<greet>", max_tokens=2, prompt_logprobs=True, logprobs=2)
    scores = [one.logprob for one in expected.prompt_logprobs + expected.logprobs]
    names = ["<|start|>", r"bytes:\xc3", r"bytes:\xa9", "<greet>", "Gr", r"bytes:\xc3\xbc\xc3"]
    assert (choice.text, choice.logprobs.tokens) == ("é<greet>Grü\N{REPLACEMENT CHARACTER}", names)
    assert (choice.logprobs.token_logprobs, choice.logprobs.text_offset) == ([None, *scores], [0, 0, 0, 1, 8, 10])
    assert [top[name] for top, name in zip(choice.logprobs.top_logprobs[1:], names[1:], strict=True)] == scores
    chunks = [chunk.choices[0].logprobs for chunk in client.completions.create(**asked, stream=True)]
    assert [score for chunk in chunks for score in chunk.token_logprobs] == [None, *scores]
    [bare] = client.completions.create(**asked | {"max_tokens": 0}).choices
    assert (bare.text, bare.logprobs.tokens, bare.finish_reason) == ("é<greet>", names[:4], "length")


def test_chat_logprobs_have_the_bytes(client):
    [choice] = client.chat.completions.create(**cued("<greet>"), logprobs=True, top_logprobs=2).choices
    assert bytes(byte for one in choice.logprobs.content[:-1] for byte in one.bytes).decode() == GREETING
    assert all(one.top_logprobs[0].token == one.token and len(one.top_logprobs) == 2 for one in choice.logprobs.content)


def test_reasoning_comes_apart(client):
    for choice in client.chat.completions.create(**cued("<ponder>"), n=2).choices:
        assert (choice.message.reasoning_content, choice.message.content) == ("Hm, yes.", "It is 4.")
    deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**cued("<ponder>"), stream=True)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Hm, yes."


def test_tools_are_called_and_their_results_go_back(client, server):
    [whole] = client.chat.completions.create(**cued("<call>"), tools=TOOLS).choices
    with client.chat.completions.stream(**cued("<call>"), tools=TOOLS) as stream:
        [streamed] = stream.get_final_completion().choices
    for choice in (whole, streamed):
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]
        assert calls == [("weather", {"city": "Köln"}), ("time", {})]
        assert (choice.message.content, choice.finish_reason) == ("Wait.", "tool_calls")
    [single] = client.chat.completions.create(**cued("<call>"), tools=TOOLS, parallel_tool_calls=False).choices
    assert len(single.message.tool_calls) == 1
    [plain] = client.chat.completions.create(**cued("<call>"), tools=TOOLS, tool_choice="none").choices
    assert plain.message.tool_calls is None

    result = {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "rain"}]}
    tokens = httpx.post(server.url + "/tokenize", json={"messages": [whole.message.model_dump(), result]}).json()
    text = httpx.post(server.url + "/detokenize", json={"tokens": tokens["tokens"]}).json()["prompt"]
    assert "weather(Köln)" in text and "tool:rain" in text


def test_a_second_turn_reuses_the_first(client):
    asked = {"model": "scripted", "prompt": [7] * 70, "max_tokens": 1}
    salts = [None, None, "mine"]
    usages = [client.completions.create(**asked, extra_body={"cache_salt": salt}).usage for salt in salts]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, 64, 0]


def test_models_tokens_and_metrics(client, server):
    assert [(model.id, model.object) for model in client.models.list()] == [("scripted", "model")]
    assert client.models.retrieve("scripted").max_model_len == CONTEXT
    tokens = httpx.post(server.url + "/tokenize", json={"prompt": "ab", "add_special_tokens": False}).json()
    assert tokens == {"count": 2, "max_model_len": CONTEXT, "tokens": [97, 98]}
    before = server.metrics()
    client.completions.create(model="scripted", prompt=[1, 2], max_tokens=3)
    growth = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    expected = {"prompt_tokens_total": 2, "output_tokens_total": 3, "first_token_seconds_count": 1}
    assert {name: growth[name] for name in expected} == expected
    assert "megaloom_free_pages" in {family.name for family in text_string_to_metric_families(server.get("/metrics"))}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("completions", b"{", 400, "not JSON"),
        ("completions", b"[" * 9000, 400, "not JSON"),
        ("completions", b"[]", 400, "object"),
        ("completions", b'{"prompt": "\\ud800"}', 400, "not JSON"),
        ("completions", b'{"prompt": "a", "temperature": NaN}', 400, "not JSON"),
        ("completions", {}, 400, "prompt"),
        ("completions", {"prompt": []}, 400, "empty"),
        ("completions", {"prompt": [[1], []]}, 400, "empty"),
        ("completions", {"prompt": [1, "a"]}, 400, "prompt"),
        ("completions", {"prompt": [[1], [VOCABULARY]], "stream": True}, 400, "vocabulary"),
        ("completions", {"prompt": "a" * CONTEXT}, 400, "maximum context length"),
        ("completions", {"prompt": "a" * 100_000}, 413, "--max-body"),
        ("completions", {"prompt": "a", "model": "other"}, 404, "scripted"),
        ("completions", {"prompt": "a", "top_p": 0}, 400, "top_p"),
        ("completions", {"prompt": "a", "logprobs": 21}, 400, "logprobs"),
        ("completions", {"prompt": "a", "stop": ["a" * 300]}, 400, "256"),
        ("completions", {"prompt": "a", "logit_bias": {"a": 1}}, 400, "logit_bias"),
        ("completions", {"prompt": ["a"] * 9, "n": 128}, 400, "--max-queue"),
        ("completions", {"prompt": "a", "suffix": "b"}, 400, "suffix"),
        ("completions", {"prompt": "a", "best_of": 2}, 400, "best_of"),
        ("completions", {"prompt": "a", "min_tokens": 2}, 400, "min_tokens"),
        ("chat/completions", {}, 400, "messages"),
        ("chat/completions", {"messages": []}, 400, "empty"),
        ("chat/completions", {"messages": [{"content": "a"}]}, 400, "role"),
        ("chat/completions", {"messages": [{"role": "dog"}]}, 400, "unknown role"),
        ("chat/completions", {"messages": [{"role": "user", "content": 1}]}, 400, "messages[0]"),
        ("chat/completions", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "image_url"),
        ("chat/completions", {"messages": HELLO, "response_format": {"type": "json_object"}}, 400, "response_format"),
        ("chat/completions", {"messages": HELLO, "tools": TOOLS, "tool_choice": "required"}, 400, "tool_choice"),
        ("chat/completions", {"messages": HELLO, "tools": [{}]}, 400, "tools"),
        ("chat/completions", {"messages": HELLO, "chat_template": "a"}, 400, "chat_template"),
        ("embeddings", {}, 404, "/v1/completions"),
        ("models", {}, 405, "GET"),
    ],
)
def test_a_refusal_names_its_cause(server, path, body, status, cause):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    for sent in (content, iter([content])):  # with a length, and in chunks
        response = httpx.post(f"{server.url}/v1/{path}", content=sent)
        assert response.status_code == status
        assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("headers", [{"Host": "rebound.example"}, {"Origin": "https://page.example"}])
def test_a_web_page_cannot_use_a_server_without_a_key(server, headers):
    assert httpx.get(server.url + "/v1/models", headers=headers).status_code == 403


@pytest.mark.parametrize("stream", [False, True])
def test_a_dropped_connection_cancels_its_request(server, stream):
    cancelled = 'finished_total{reason="cancelled"}'
    before = server.metrics().get(cancelled, 0)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(post("/v1/completions", ENDLESS | {"stream": stream}))
        wait_until(lambda: server.metrics()["running"] == 1)
    assert server.at_rest()["pages"] == 0
    assert server.metrics()[cancelled] == before + 1


def test_a_storm_leaves_nothing_behind(server):
    rests = []
    for _ in range(2):
        assert asyncio.run(storm(server.port, 30, 2, VOCABULARY, CONTEXT))["wrong"] == 0
        rests.append(server.at_rest())
    assert (rests[1]["sequences"], rests[1]["pages"]) == (0, 0)
    assert rests[1]["threads"] <= rests[0]["threads"] + 1  # the second worker starts when it is first needed
    assert rests[1]["files"] <= rests[0]["files"]


def test_a_key_a_full_queue_and_a_drain(start_server):
    with start_server("--api-key", "sesame", "--max-queue", "2", "--drain", "600") as server:
        with pytest.raises(openai.AuthenticationError):
            client_of(server, "wrong").models.list()
        assert [httpx.get(server.url + path).status_code for path in ("/metrics", "/health")] == [401, 200]
        client = client_of(server, "sesame")
        with client.completions.create(**ENDLESS, n=2, stream=True), pytest.raises(openai.RateLimitError):
            client.completions.create(**ENDLESS)
        wait_until(
            lambda: httpx.post(f"{server.url}/tokenize", json={"prompt": ""}, headers=client.auth_headers).is_success
        )
        stream = client.completions.create(**ENDLESS | {"max_tokens": 60}, stream=True)
        server.process.terminate()
        assert "".join(chunk.choices[0].text for chunk in stream) == " la li" * 30
        assert server.process.wait(60) == 0


def test_what_outlasts_the_drain_gets_an_error(start_server):
    with start_server("--drain", "1") as server:
        stream = client_of(server).completions.create(**ENDLESS, n=128, stream=True)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
        assert server.process.wait(60) == 0


def test_it_refuses_an_open_address_without_a_key_and_a_port_in_use(server, folder):
    for flags, code, cause in ((["--host", "0.0.0.0"], 2, "--api-key"), (["--port", str(server.port)], 6, "in use")):
        done = subprocess.run([PROGRAM, "serve", folder, *flags], capture_output=True, text=True, timeout=120)
        assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
